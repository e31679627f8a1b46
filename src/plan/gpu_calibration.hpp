#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 48;    ///< From L2 into one SM.
  double l2_bytes_per_cycle = 3600;  ///< From L2 into all of them.
  double unaligned_penalty = 1.5;    ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 2.1;
  double kron_cluster_us = 0.4;
  double kron_sharing = 1.3;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.01;
  double kron_step_gap = 200;  ///< Between a warpgroup's products, which the others can fill.
  double kron_step_overhead = 10;
  double kron_mma_scale = 1.08;
  double kron_narrow_first = 1.1;
  double kron_least_second = 16;
  double kron_shallow_ring = 400;
  double kron_store = 7;  ///< For each column of a patch.
  double kron_send = 8;
  double kron_load = 0.02;  ///< For each byte of x.
  double kron_pass = 300;
  double kron_single_buffer = 600;
  double kron_exposed = 0.3;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_memory_scale = 1.05;
  double kron_mma_sync_scale = 1.3;
  double kron_float_scale = 7;

  double decode_launch_us = 1.4;
  double decode_cluster_us = 0.25;
  double decode_block_us = 0.001;
  double decode_l2_scale = 0.9;
  double decode_l1_byte = 0.008;
  double decode_x_weight = 1.5;
  double decode_mma = 1.6;
  double decode_float_scale = 5;
  double decode_mma_exposed = 0.5;
  double decode_warp = 10;
  double decode_reduce = 0.06;
  double decode_round = 350;
  double decode_unit_latency = 3;
  double decode_load_latency = 0.01;
  double decode_store = 150;
  double decode_send = 250;
  double decode_wide_sum = 0.3;
  double decode_crowd = 0.9;
  double decode_wave = 1000;

  double lowrank_launch_us = 2.2;
  double lowrank_batch = 600;
  double lowrank_step = 250;
  double lowrank_traffic_scale = 1.2;
  double lowrank_memory_scale = 1.1;

  double gemm_launch_us = 3.2;
  double gemm_rate = 1750;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_rate = 105;
  double gemm_memory_scale = 1.1;
  double form_launch_us = 1.8;
  double form_panel = 60;
  double form_memory_scale = 1;

  double merge_launch_us = 2.5;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.
  double merge_write = 0.7;
};

}  // namespace ttfuse
