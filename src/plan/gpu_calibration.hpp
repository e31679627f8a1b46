#pragma once

namespace ttfuse {

/// The cost model's constants, fitted to an H100 by benchmarks/calibrate, except those of merging, of
/// training, of forming W, of unaligned rows of y and of FP32 GEMMs, which are set from a few timings. Times are SM
/// cycles unless named otherwise.
struct GpuCalibration {
  double sm_bytes_per_cycle = 148.1;  ///< From L2 into one SM.
  double l2_bytes_per_cycle = 6483;   ///< From L2 into all of them.
  double unaligned_penalty = 0.9479;  ///< On moving x, for each halving of its alignment.

  double kron_launch_us = 1.637;
  double kron_cluster_us = 0.1852;
  double kron_sharing = 1.381;  ///< The slowdown of a block that shares its SM.
  double kron_warp_us = 0.01952;
  double kron_step_gap = 91.59;  ///< Between a warpgroup's products, which the others can fill.
  double kron_overlapped_gap = 137.9;
  double kron_least_step = 470.6;  ///< The time to issue one.
  double kron_least_own_step = 94.41;
  double kron_step_overhead = 6.355;
  double kron_mma_scale = 0.8194;
  double kron_narrow_first = 0.8573;
  double kron_least_second = 18.19;
  double kron_shallow_ring = 776;
  double kron_store = 6.507;  ///< For each column of a patch.
  double kron_unaligned_store = 18;
  double kron_send = 19;
  double kron_receive = 3.708;
  double kron_load = 0.03591;  ///< For each byte of x.
  double kron_pass = 321.5;
  double kron_single_buffer = 2468;
  double kron_exposed = 0.3337;  ///< The share of one group's loads and stores that the others fail to hide.
  double kron_lockstep = 0.7051;
  double kron_memory_scale = 0.7138;
  double kron_mma_sync_scale = 0.9078;
  double kron_mma_sync_reads = 0.5152;
  double kron_float_reads = 3.971;
  double kron_float_scale = 2.415;

  double decode_launch_us = 1.31;
  double decode_cluster_us = 0.4939;
  double decode_block_us = 0.0005218;
  double decode_l2_scale = 0.1937;
  double decode_l1_byte = 0.005174;
  double decode_x_weight = 3.441;
  double decode_mma = 1.244;
  double decode_float_scale = 4.34;
  double decode_mma_exposed = 0.2239;
  double decode_warp = 11.54;
  double decode_reduce = 0.02789;
  double decode_round = 789.6;
  double decode_unit_latency = 4.554;
  double decode_load_latency = 0.00495;
  double decode_store = 106.3;
  double decode_send = 0.2262;
  double decode_wide_sum = 1.763;
  double decode_crowd = 0.4697;
  double decode_wave = 170;

  double lowrank_launch_us = 0.7276;
  double lowrank_cluster_us = 0.8214;
  double lowrank_panel = 1048;
  double lowrank_batch = 949.9;
  double lowrank_step = 455.9;
  double lowrank_warp = 67.49;
  double lowrank_product = 0.05535;
  double lowrank_traffic_scale = 0.2618;
  double lowrank_memory_scale = 1.102;

  double gemm_launch_us = 4.415;
  double gemm_rate = 1403;  ///< 16-bit multiply-adds a cycle on one SM.
  double gemm_float_launch_us = 6;
  double gemm_float_rate = 105;
  double gemm_memory_scale = 1.034;
  double gemm_unaligned_depth = 9;  ///< For each input.
  double unpad_launch_us = 1.5;
  double unpad_memory_scale = 1.3;
  double form_launch_us = 1.117;
  double form_panel = 66;
  double form_float_scale = 3.6;
  double form_place = 29;
  double form_memory_scale = 0.95;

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
