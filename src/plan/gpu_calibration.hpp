#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate, except those of merging, of
/// training and of FP32 GEMMs, which are set from single timings. Times are SM cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 172.8;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 7606;   ///< From L2 into all of them.
  double unaligned_penalty = 1.235;   ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 1.756;
  double kron_cluster_us = 0.1994;
  double kron_sharing = 1.354;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.01643;
  double kron_step_gap = 177.4;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 112.5;
  double kron_least_step = 477.3;  ///< The time to issue one.
  double kron_least_own_step = 107.5;
  double kron_step_overhead = 11.94;
  double kron_mma_scale = 0.763;
  double kron_narrow_first = 0.9816;
  double kron_least_second = 19.81;
  double kron_shallow_ring = 796.7;
  double kron_store = 7.089;  ///< For each column of a patch.
  double kron_unaligned_store = 16;
  double kron_send = 17.33;
  double kron_receive = 3.506;
  double kron_load = 0.03265;  ///< For each byte of x.
  double kron_pass = 430.8;
  double kron_single_buffer = 2099;
  double kron_exposed = 0.2726;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_lockstep = 0.7035;
  double kron_memory_scale = 0.564;
  double kron_mma_sync_scale = 0.9078;
  double kron_mma_sync_reads = 0.5152;
  double kron_float_reads = 3.971;
  double kron_float_scale = 2.415;

  double decode_launch_us = 1.404;
  double decode_cluster_us = 0.3971;
  double decode_block_us = 0.0006589;
  double decode_l2_scale = 0.1931;
  double decode_l1_byte = 0.004331;
  double decode_x_weight = 3.4;
  double decode_mma = 1.543;
  double decode_float_scale = 4.34;
  double decode_mma_exposed = 0.2473;
  double decode_warp = 13.33;
  double decode_reduce = 0.02614;
  double decode_round = 800.4;
  double decode_unit_latency = 5.09;
  double decode_load_latency = 0.004686;
  double decode_store = 119.2;
  double decode_send = 0.2354;
  double decode_wide_sum = 1.691;
  double decode_crowd = 0.4927;
  double decode_wave = 200.6;

  double lowrank_launch_us = 0.6412;
  double lowrank_cluster_us = 0.8453;
  double lowrank_panel = 1087;
  double lowrank_batch = 873.9;
  double lowrank_step = 487.8;
  double lowrank_warp = 64.84;
  double lowrank_product = 0.05226;
  double lowrank_traffic_scale = 0.3141;
  double lowrank_memory_scale = 1.137;

  double gemm_launch_us = 4.415;
  double gemm_rate = 1403;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_launch_us = 6;
  double gemm_float_rate = 105;
  double gemm_memory_scale = 1.034;
  double form_launch_us = 1.117;
  double form_panel = 92.21;
  double form_float_scale = 2.495;
  double form_memory_scale = 1.025;

  double pack_launch_us = 2;
  double pack_batch_us = 1;
  double pack_value = 0.35;
  double chain_launch_us = 8;
  double merge_step_us = 0.6;
  double merge_rate = 10;  ///< Multiply-adds a cycle on one SM.

  double multiply_launch_us = 4;
  double multiply_rate = 20;  ///< Multiply-adds a cycle on one SM.
  double multiply_depth = 3;
  double gradient_launch_us = 5;
  double gradient_mma_scale = 1;
  double gradient_step_gap = 250;
  double gradient_l2_bytes_per_cycle = 3000;
};

}  // namespace ttfuse
