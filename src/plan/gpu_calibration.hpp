#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 76.66;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 5926;   ///< From L2 into all of them.
  double unaligned_penalty = 1.039;   ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 1.995;
  double kron_cluster_us = 0.4596;
  double kron_sharing = 1.336;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.00917;
  double kron_step_gap = 152.3;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 20;
  double kron_least_step = 240;  ///< The time to issue one.
  double kron_step_overhead = 56.22;
  double kron_mma_scale = 0.9346;
  double kron_narrow_first = 0.9287;
  double kron_least_second = 19.89;
  double kron_shallow_ring = 1646;
  double kron_store = 8.945;  ///< For each column of a patch.
  double kron_send = 10;
  double kron_receive = 20;
  double kron_load = 0.008846;  ///< For each byte of x.
  double kron_pass = 164.6;
  double kron_single_buffer = 960.7;
  double kron_exposed = 0.7065;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_memory_scale = 0.7677;
  double kron_mma_sync_scale = 1.3;
  double kron_float_scale = 7;

  double decode_launch_us = 1.552;
  double decode_cluster_us = 0.522;
  double decode_block_us = 0.001021;
  double decode_l2_scale = 0.6548;
  double decode_l1_byte = 0.005243;
  double decode_x_weight = 1.228;
  double decode_mma = 1.217;
  double decode_float_scale = 5;
  double decode_mma_exposed = 0.3154;
  double decode_warp = 7.745;
  double decode_reduce = 0.06362;
  double decode_round = 521.2;
  double decode_unit_latency = 3.571;
  double decode_load_latency = 0.01178;
  double decode_store = 200;
  double decode_send = 0.3;
  double decode_wide_sum = 0.7594;
  double decode_crowd = 0.5987;
  double decode_wave = 511.8;

  double lowrank_launch_us = 1.7;
  double lowrank_panel = 400;
  double lowrank_batch = 400;
  double lowrank_step = 400;
  double lowrank_warp = 15;
  double lowrank_product = 0.01;
  double lowrank_traffic_scale = 1.5;
  double lowrank_memory_scale = 1.1;

  double gemm_launch_us = 3.059;
  double gemm_rate = 1365;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_rate = 105;
  double gemm_memory_scale = 1.195;
  double form_launch_us = 1.773;
  double form_panel = 65.17;
  double form_memory_scale = 1.492;

  double merge_launch_us = 2.5;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.
  double merge_write = 0.7;
};

}  // namespace ttfuse
