/* Usage: ttfuse_c_tests SCRATCH_FILE */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ttfuse/ttfuse.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
#define CHECK_OK(call) CHECK((call) == TTFUSE_OK)
#define CHECK_FAILS(call, status, message) CHECK((call) == (status) && strstr(ttfuse_last_error(), message) != nullptr)

static void check(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, condition, ttfuse_last_error());
  exit(EXIT_FAILURE);
}

/* Low rank: W = [[1, 2], [3, -4]] times [[1, 0, 2], [0, 1, 1]]. The second core is stored transposed. */
static const float kDown[] = {1, 0, 0, 1, 2, 1};
static const float kUp[] = {1, 2, 3, -4};
static const float kBias[] = {10, -10};
static const int64_t kRanks[] = {2};
static const ttfuse_core kCores[] = {{.data = kDown, .shape = {1, 1, 3, 2}},
                                     {.data = kUp, .shape = {2, 2, 1, 1}, .strides = {1, 2, 0, 0}}};
static const ttfuse_weights kWeights = {.cores = kCores, .core_count = 2, .dtype = TTFUSE_FLOAT32, .bias = kBias};

static void runs_every_field_of_a_call(const ttfuse_layer* layer) {
  const float x[] = {1, 1, 1, 99, 4, 0, 0};
  float y[4];
  ttfuse_call call = {.x = x, .y = y, .tokens = 2, .rank = TTFUSE_FULL_RANK, .x_stride = 4, .threads = 1};
  CHECK_OK(ttfuse_layer_workspace_bytes(layer, call.tokens, call.rank, &call.workspace_bytes));
  call.workspace = aligned_alloc(TTFUSE_WORKSPACE_ALIGNMENT, call.workspace_bytes);
  CHECK_OK(ttfuse_layer_run(layer, &call));
  CHECK(y[0] == 17 && y[1] == -9 && y[2] == 14 && y[3] == 2);

  call.rank = 1;
  call.residual = y;
  call.activation = TTFUSE_RELU;
  CHECK_OK(ttfuse_layer_run(layer, &call));
  CHECK(y[0] == 30 && y[1] == 0 && y[2] == 28 && y[3] == 4);
  free(call.workspace);
  CHECK_OK(ttfuse_layer_run(layer, &(ttfuse_call){.rank = 1}));
}

static void takes_a_rank_for_each_token() {
  ttfuse_layer* layer = nullptr;
  CHECK_OK(ttfuse_layer_create(&kWeights, &(ttfuse_options){.device_ranks = 1}, &layer));
  const float x[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  const int32_t ranks[] = {2, 0, 1};
  float y[6];
  ttfuse_call call = {.x = x, .y = y, .tokens = 3, .rank_source = TTFUSE_RANK_PER_TOKEN, .device_ranks = ranks};
  CHECK_OK(ttfuse_layer_run(layer, &call));
  CHECK(y[0] == 17 && y[1] == -9 && isnan(y[2]) && isnan(y[3]) && y[4] == 13 && y[5] == -1);
  call.rank_source = 3;
  CHECK_FAILS(ttfuse_layer_run(layer, &call), TTFUSE_INVALID_ARGUMENT, "rank_source is 3");
  ttfuse_layer_destroy(layer);
}

static void takes_a_format_to_compute_in() {
  ttfuse_layer* layer = nullptr;
  CHECK_FAILS(ttfuse_layer_create(&kWeights, &(ttfuse_options){.compute = 4}, &layer), TTFUSE_INVALID_ARGUMENT,
              "compute is 4");
  CHECK_OK(ttfuse_layer_create(&kWeights, &(ttfuse_options){.compute = TTFUSE_COMPUTE_INT8}, &layer));
  const char* text = nullptr;
  CHECK_OK(ttfuse_layer_plan_text(layer, 1, TTFUSE_FULL_RANK, 0, &text));
  CHECK(strstr(text, "unquantised") != nullptr);
  runs_every_field_of_a_call(layer);
  ttfuse_layer_destroy(layer);
}

static void runs_and_tunes_its_tactics(const ttfuse_layer* layer) {
  const float x[] = {1, 1, 1};
  const ttfuse_call any = {.x = x, .tokens = 1, .rank = 2, .workspace_bytes = TTFUSE_ANY_WORKSPACE};
  int32_t count = 0;
  CHECK_OK(ttfuse_layer_tactic_count(layer, &any, &count));
  for (int32_t tactic = TTFUSE_BEST_TACTIC; tactic < count; ++tactic) {
    ttfuse_plan_info plan;
    CHECK_OK(ttfuse_layer_plan(layer, &any, tactic, &plan));
    float y[2] = {0};
    ttfuse_call call = any;
    call.y = y;
    call.workspace_bytes = plan.workspace_bytes;
    call.workspace = aligned_alloc(TTFUSE_WORKSPACE_ALIGNMENT, plan.workspace_bytes);
    CHECK_OK(ttfuse_layer_run_tactic(layer, &call, tactic));
    CHECK(y[0] == 17 && y[1] == -9);
    free(call.workspace);
  }
  CHECK_FAILS(ttfuse_layer_run_tactic(layer, &any, count), TTFUSE_INVALID_ARGUMENT, "the tactic is");
  ttfuse_tuning tuning;
  CHECK_OK(ttfuse_layer_tune(layer, &any, &tuning));
  CHECK(tuning.model_tactic == 0 && tuning.winning_tactic < count && tuning.winning_us <= tuning.model_us);
  CHECK_OK(ttfuse_save_tuning());
}

static void describes_itself(const ttfuse_layer* layer) {
  ttfuse_layer_info info;
  CHECK_OK(ttfuse_layer_query(layer, &info));
  CHECK(info.in_features == 3 && info.out_features == 2 && info.full_rank == 2 && info.parameters == 10);
  CHECK(info.core_count == 2 && info.rank_count == 0 && info.has_bias && info.resident_bytes > 0);
  CHECK(info.dtype == TTFUSE_FLOAT32 && info.device.kind == TTFUSE_CPU);
  const char* text = "";
  CHECK_OK(ttfuse_layer_plan_text(layer, 7, 1, TTFUSE_ANY_WORKSPACE, &text));
  CHECK(strstr(text, "7 tokens at rank 1") != nullptr);
}

static void refuses_bad_calls(const ttfuse_layer* layer) {
  const ttfuse_status invalid = TTFUSE_INVALID_ARGUMENT;
  CHECK_FAILS(ttfuse_layer_run(layer, &(ttfuse_call){.rank = 0}), invalid, "rank is 0");
  CHECK_FAILS(ttfuse_layer_run(layer, &(ttfuse_call){.tokens = 1, .rank = 1}), invalid, "x is a null pointer");
  CHECK_FAILS(ttfuse_layer_run(layer, &(ttfuse_call){.rank = 1, .activation = 9}), invalid, "activation is 9");
  CHECK_FAILS(ttfuse_layer_run(layer, nullptr), invalid, "call is a null pointer");
  CHECK_FAILS(ttfuse_layer_run(nullptr, &(ttfuse_call){.rank = 1}), invalid, "layer is a null pointer");
  CHECK_FAILS(ttfuse_layer_query(layer, nullptr), invalid, "info is a null pointer");
}

static void refuses_bad_layers(ttfuse_layer* stale) {
  ttfuse_layer* layer = stale;
  ttfuse_weights weights = kWeights;
  weights.core_count = 1;
  CHECK_FAILS(ttfuse_layer_create(&weights, nullptr, &layer), TTFUSE_INVALID_ARGUMENT, "cores.0 has right rank 2");
  CHECK(layer == nullptr);
  weights = kWeights;
  weights.dtype = TTFUSE_DEFAULT_DTYPE;
  CHECK_FAILS(ttfuse_layer_create(&weights, nullptr, &layer), TTFUSE_INVALID_ARGUMENT, "dtype is 0, expected 1 to 4");

  ttfuse_options options = {.device = {.kind = TTFUSE_CUDA}};
  CHECK_OK(ttfuse_cuda_device_count(&options.device.index));
  CHECK_FAILS(ttfuse_layer_create(&kWeights, &options, &layer), TTFUSE_DEVICE_ERROR, "cuda:");
  ttfuse_layer_destroy(layer);
}

static void keeps_options_and_declared_ranks() {
  ttfuse_weights weights = kWeights;
  weights.ranks = kRanks;
  weights.rank_count = 1;
  ttfuse_layer* layer = nullptr;
  CHECK_OK(ttfuse_layer_create(&weights, &(ttfuse_options){.dtype = TTFUSE_BFLOAT16}, &layer));
  ttfuse_layer_info info;
  CHECK_OK(ttfuse_layer_query(layer, &info));
  CHECK(info.dtype == TTFUSE_BFLOAT16 && info.rank_count == 1 && info.ranks[0] == 2);
  CHECK_FAILS(ttfuse_layer_run(layer, &(ttfuse_call){.rank = 1}), TTFUSE_INVALID_ARGUMENT, "declared ranks [2]");
  ttfuse_layer_destroy(layer);
}

static void loads_a_file(const char* path) {
  const char header[] = "{\"up.cores.0\":{\"dtype\":\"F32\",\"shape\":[1,2,2,1],\"data_offsets\":[0,16]}}";
  const uint64_t length = strlen(header);
  FILE* file = fopen(path, "wb");
  CHECK(file != nullptr);
  CHECK(fwrite(&length, sizeof length, 1, file) && fputs(header, file) >= 0 && fwrite(kUp, sizeof kUp, 1, file));
  CHECK(fclose(file) == 0);

  ttfuse_layer* layer = nullptr;
  CHECK_FAILS(ttfuse_layer_load(path, "down", nullptr, &layer), TTFUSE_FILE_ERROR, "its layers are: \"up\"");
  CHECK_OK(ttfuse_layer_load(path, nullptr, nullptr, &layer));
  CHECK(remove(path) == 0);
  float y[2];
  CHECK_OK(ttfuse_layer_run(layer, &(ttfuse_call){.x = kBias, .y = y, .tokens = 1, .rank = 1}));
  CHECK(y[0] == -10 && y[1] == 70);
  ttfuse_layer_destroy(layer);
  CHECK_FAILS(ttfuse_layer_load(path, nullptr, nullptr, &layer), TTFUSE_FILE_ERROR, "No such file");
}

static void* fail_on_a_new_thread(void* unused) {
  CHECK(strlen(ttfuse_last_error()) == 0);
  CHECK_FAILS(ttfuse_cuda_device_count(nullptr), TTFUSE_INVALID_ARGUMENT, "count is a null pointer");
  return unused;
}

static void multiplies_quantised_matrices() {
  float values[2][32] = {{6, -3}, {0.5F, 4, 6}};
  unsigned char codes[2][16];
  unsigned char block_scales[512];
  float scale = 0;
  size_t bytes = 0;
  CHECK_OK(ttfuse_block_scale_bytes(TTFUSE_NVFP4, 2, 32, &bytes));
  CHECK(bytes == sizeof block_scales);
  const ttfuse_quantize_call quantize = {
      TTFUSE_NVFP4, 2, 32, values, TTFUSE_FLOAT32, codes, block_scales, bytes, &scale, TTFUSE_CHECKED_SCALE};
  CHECK_OK(ttfuse_quantize_matrix(&quantize, nullptr));
  const ttfuse_quantized_matrix matrix = {TTFUSE_NVFP4, 2, 32, codes, block_scales, bytes};
  const unsigned char plain_scales[] = {0x7E, 0, 0x7E, 0};
  unsigned char swizzled[512];
  CHECK_OK(ttfuse_swizzle_block_scales(plain_scales, 2, 32, swizzled));
  CHECK(memcmp(swizzled, block_scales, bytes) == 0);
  CHECK_OK(ttfuse_dequantize_matrix(&matrix, nullptr, values, TTFUSE_FLOAT32, nullptr));
  CHECK(values[0][1] == -3 * 448 && values[1][31] == 0);

  ttfuse_gemm_runner* runner = nullptr;
  CHECK_OK(ttfuse_gemm_runner_create((ttfuse_device){TTFUSE_CPU, 0}, TTFUSE_FLOAT32, &runner));
  const float alpha = scale * scale;
  float c[4];
  ttfuse_gemm_call call = {.a = matrix, .b = matrix, .alpha = &alpha, .c = c};
  int32_t count = 0;
  ttfuse_gemm_tuning tuning;
  CHECK_OK(ttfuse_get_num_heuristic_algos(runner, &call, &count));
  CHECK_OK(ttfuse_tune_gemm(runner, &call, &tuning));
  CHECK(tuning.winner < count);
  for (int32_t algo = TTFUSE_BEST_ALGORITHM; algo < count; ++algo) {
    CHECK_OK(ttfuse_gemm_workspace_bytes(runner, &call, algo, &call.workspace_bytes));
    c[0] = c[1] = c[3] = 0;
    CHECK_OK(ttfuse_run_gemm(runner, &call, algo));
    CHECK(fabsf(c[0] - 45) < 1e-4F && fabsf(c[1] + 9) < 1e-4F && fabsf(c[3] - 52.25F) < 1e-4F);
  }
  CHECK_FAILS(ttfuse_run_gemm(runner, &call, count), TTFUSE_INVALID_ARGUMENT, "the algorithm is");
  call.a.format = 4;
  CHECK_FAILS(ttfuse_run_gemm(runner, &call, 0), TTFUSE_INVALID_ARGUMENT, "the format is 4");
  ttfuse_gemm_runner_destroy(runner);
  values[1][7] = INFINITY;
  CHECK_FAILS(ttfuse_quantize_matrix(&quantize, nullptr), TTFUSE_INVALID_ARGUMENT, "NaN or an infinite value");
}

static void takes_a_quantised_x() {
  const float weights[16] = {1, [15] = 10};
  const ttfuse_core core = {.data = weights, .shape = {1, 1, 16, 1}};
  ttfuse_layer* layer = nullptr;
  CHECK_OK(ttfuse_layer_create(&(ttfuse_weights){.cores = &core, .core_count = 1, .dtype = TTFUSE_FLOAT32}, nullptr,
                               &layer));
  const signed char codes[16] = {-4, [15] = 3};
  const ttfuse_quantized_matrix x = {.format = TTFUSE_INT8, .rows = 1, .columns = 16, .codes = codes};
  const float scale = 0.5F;
  float y = 0;
  ttfuse_call call = {.y = &y, .tokens = 1, .rank = TTFUSE_FULL_RANK};
  CHECK_FAILS(ttfuse_layer_run_quantized(layer, &call, &x, &scale), TTFUSE_INVALID_ARGUMENT, "decoding x from int8");
  _Alignas(TTFUSE_WORKSPACE_ALIGNMENT) char workspace[1024];
  call.workspace = workspace;
  call.workspace_bytes = sizeof workspace;
  ttfuse_plan_info plan;
  CHECK_OK(ttfuse_layer_plan_quantized(layer, &call, &x, &plan));
  CHECK(plan.workspace_bytes >= 16 * sizeof(float));
  CHECK_OK(ttfuse_layer_run_quantized(layer, &call, &x, &scale));
  CHECK(y == 13);
  ttfuse_layer_destroy(layer);
}

static void keeps_a_message_for_each_thread() {
  CHECK(ttfuse_layer_run(nullptr, nullptr) != TTFUSE_OK);
  pthread_t thread;
  CHECK(pthread_create(&thread, nullptr, fail_on_a_new_thread, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
  CHECK(strcmp(ttfuse_last_error(), "call is a null pointer") == 0);
}

int main(int argc, char** argv) {
  CHECK(argc == 2 && setenv("TTFUSE_TUNING_CACHE", "off", 1) == 0);
  ttfuse_layer* layer = nullptr;
  CHECK_OK(ttfuse_layer_create(&kWeights, nullptr, &layer));
  runs_every_field_of_a_call(layer);
  describes_itself(layer);
  runs_and_tunes_its_tactics(layer);
  takes_a_rank_for_each_token();
  takes_a_format_to_compute_in();
  refuses_bad_calls(layer);
  refuses_bad_layers(layer);
  ttfuse_layer_destroy(layer);
  keeps_options_and_declared_ranks();
  loads_a_file(argv[1]);
  multiplies_quantised_matrices();
  takes_a_quantised_x();
  keeps_a_message_for_each_thread();
  return EXIT_SUCCESS;
}
