#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 121.4;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 6557;   ///< From L2 into all of them.
  double unaligned_penalty = 1.066;   ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 1.906;
  double kron_cluster_us = 0.262;
  double kron_sharing = 1.383;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.009704;
  double kron_step_gap = 151;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 47.16;
  double kron_least_step = 344.2;  ///< The time to issue one.
  double kron_step_overhead = 25.29;
  double kron_mma_scale = 0.7705;
  double kron_narrow_first = 0.7204;
  double kron_least_second = 20.15;
  double kron_shallow_ring = 865;
  double kron_store = 10.57;  ///< For each column of a patch.
  double kron_send = 19.05;
  double kron_receive = 5.143;
  double kron_load = 0.01755;  ///< For each byte of x.
  double kron_pass = 282.3;
  double kron_single_buffer = 2162;
  double kron_exposed = 0.2817;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_lockstep = 0.6999;
  double kron_memory_scale = 0.7106;
  double kron_mma_sync_scale = 1;
  double kron_mma_sync_reads = 0.8;
  double kron_float_reads = 2.85;
  double kron_float_scale = 5.08;

  double decode_launch_us = 1.264;
  double decode_cluster_us = 0.4806;
  double decode_block_us = 0.0008672;
  double decode_l2_scale = 0.2883;
  double decode_l1_byte = 0.005186;
  double decode_x_weight = 2.963;
  double decode_mma = 1.673;
  double decode_float_scale = 4.285;
  double decode_mma_exposed = 0.3552;
  double decode_warp = 10.48;
  double decode_reduce = 0.02732;
  double decode_round = 789.4;
  double decode_unit_latency = 4.083;
  double decode_load_latency = 0.008549;
  double decode_store = 127.1;
  double decode_send = 0.3127;
  double decode_wide_sum = 1.323;
  double decode_crowd = 0.3906;
  double decode_wave = 349.8;

  double lowrank_launch_us = 1.098;
  double lowrank_panel = 713.3;
  double lowrank_batch = 582.7;
  double lowrank_step = 923;
  double lowrank_warp = 40.53;
  double lowrank_product = 0.03979;
  double lowrank_traffic_scale = 0.5176;
  double lowrank_memory_scale = 1.052;

  double gemm_launch_us = 4.414;
  double gemm_rate = 1399;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_launch_us = 14.31;
  double gemm_float_rate = 57.47;
  double gemm_memory_scale = 1.204;
  double form_launch_us = 1.146;
  double form_panel = 37.68;
  double form_float_scale = 2.501;
  double form_memory_scale = 1.323;

  double merge_launch_us = 2.5;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.
  double merge_write = 0.7;
};

}  // namespace ttfuse
