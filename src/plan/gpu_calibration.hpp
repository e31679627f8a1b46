#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 99.66;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 7573;   ///< From L2 into all of them.
  double unaligned_penalty = 1.123;   ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 2.052;
  double kron_cluster_us = 0.2906;
  double kron_sharing = 1.408;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.008674;
  double kron_step_gap = 177.6;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 22.94;
  double kron_least_step = 346.6;  ///< The time to issue one.
  double kron_step_overhead = 64.54;
  double kron_mma_scale = 0.851;
  double kron_narrow_first = 0.9129;
  double kron_least_second = 21.65;
  double kron_shallow_ring = 1370;
  double kron_store = 9.587;  ///< For each column of a patch.
  double kron_send = 15.78;
  double kron_receive = 5.948;
  double kron_load = 0.01269;  ///< For each byte of x.
  double kron_pass = 177;
  double kron_single_buffer = 1174;
  double kron_exposed = 0.6547;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_memory_scale = 0.7671;
  double kron_mma_sync_scale = 2.275;
  double kron_float_scale = 6.707;

  double decode_launch_us = 1.292;
  double decode_cluster_us = 0.4853;
  double decode_block_us = 0.0008111;
  double decode_l2_scale = 0.3478;
  double decode_l1_byte = 0.005743;
  double decode_x_weight = 2.415;
  double decode_mma = 1.707;
  double decode_float_scale = 4.273;
  double decode_mma_exposed = 0.3678;
  double decode_warp = 9.527;
  double decode_reduce = 0.03141;
  double decode_round = 744.7;
  double decode_unit_latency = 4.018;
  double decode_load_latency = 0.009014;
  double decode_store = 147.6;
  double decode_send = 0.2799;
  double decode_wide_sum = 1.094;
  double decode_crowd = 0.3942;
  double decode_wave = 362.5;

  double lowrank_launch_us = 1.122;
  double lowrank_panel = 607.9;
  double lowrank_batch = 643.9;
  double lowrank_step = 903.7;
  double lowrank_warp = 34.4;
  double lowrank_product = 0.0325;
  double lowrank_traffic_scale = 0.6639;
  double lowrank_memory_scale = 1.006;

  double gemm_launch_us = 6.995;
  double gemm_rate = 1519;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_rate = 41.94;
  double gemm_memory_scale = 1.182;
  double form_launch_us = 0.374;
  double form_panel = 39.06;
  double form_memory_scale = 0.9952;

  double merge_launch_us = 2.5;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.
  double merge_write = 0.7;
};

}  // namespace ttfuse
