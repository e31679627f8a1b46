#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate, except those of merging, which
/// are estimates. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 156.7;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 7825;   ///< From L2 into all of them.
  double unaligned_penalty = 1.195;   ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 1.787;
  double kron_cluster_us = 0.2019;
  double kron_sharing = 1.356;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.01332;
  double kron_step_gap = 181.3;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 107.4;
  double kron_least_step = 480.5;  ///< The time to issue one.
  double kron_least_own_step = 136.5;
  double kron_step_overhead = 15.39;
  double kron_mma_scale = 0.7569;
  double kron_narrow_first = 0.959;
  double kron_least_second = 20.06;
  double kron_shallow_ring = 847.8;
  double kron_store = 7.217;  ///< For each column of a patch.
  double kron_send = 17.11;
  double kron_receive = 3.944;
  double kron_load = 0.03079;  ///< For each byte of x.
  double kron_pass = 410.8;
  double kron_single_buffer = 2180;
  double kron_exposed = 0.2955;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_lockstep = 0.6814;
  double kron_memory_scale = 0.5937;
  double kron_mma_sync_scale = 0.8435;
  double kron_mma_sync_reads = 0.5594;
  double kron_float_reads = 3.801;
  double kron_float_scale = 2.832;

  double decode_launch_us = 1.405;
  double decode_cluster_us = 0.3928;
  double decode_block_us = 0.000681;
  double decode_l2_scale = 0.2134;
  double decode_l1_byte = 0.004455;
  double decode_x_weight = 3.315;
  double decode_mma = 1.511;
  double decode_float_scale = 4.597;
  double decode_mma_exposed = 0.251;
  double decode_warp = 13;
  double decode_reduce = 0.02643;
  double decode_round = 799.4;
  double decode_unit_latency = 4.806;
  double decode_load_latency = 0.005478;
  double decode_store = 122.7;
  double decode_send = 0.2486;
  double decode_wide_sum = 1.597;
  double decode_crowd = 0.4784;
  double decode_wave = 224.1;

  double lowrank_launch_us = 0.7703;
  double lowrank_cluster_us = 0.7976;
  double lowrank_panel = 977.1;
  double lowrank_batch = 859.2;
  double lowrank_step = 539.4;
  double lowrank_warp = 60.72;
  double lowrank_product = 0.04836;
  double lowrank_traffic_scale = 0.376;
  double lowrank_memory_scale = 1.116;

  double gemm_launch_us = 4.319;
  double gemm_rate = 1404;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_launch_us = 14.41;
  double gemm_float_rate = 33.57;
  double gemm_memory_scale = 1.057;
  double form_launch_us = 1.244;
  double form_panel = 88.44;
  double form_float_scale = 2.495;
  double form_memory_scale = 1.031;

  double merge_launch_us = 3;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.
  double merge_write = 5;
};

}  // namespace ttfuse
