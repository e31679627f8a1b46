/* The C API. A zeroed struct holds the defaults, except where a field says otherwise. */
#ifndef TTFUSE_TTFUSE_H
#define TTFUSE_TTFUSE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Like any rank at or above the largest bond, this means the whole layer. */
#define TTFUSE_FULL_RANK INT64_MAX
#define TTFUSE_ANY_WORKSPACE SIZE_MAX
#define TTFUSE_WORKSPACE_ALIGNMENT 64
/* In place of a tactic's number: the tuned plan if there is one, else the cost model's. */
#define TTFUSE_BEST_TACTIC (-1)

typedef enum ttfuse_status {
  TTFUSE_OK,
  TTFUSE_INVALID_ARGUMENT,
  TTFUSE_FILE_ERROR,
  TTFUSE_DEVICE_ERROR,
  TTFUSE_OUT_OF_MEMORY,
  TTFUSE_INTERNAL_ERROR
} ttfuse_status;

/* These five are plain integers, so that a wrong value can be refused. */
typedef int32_t ttfuse_dtype;
enum { TTFUSE_DEFAULT_DTYPE, TTFUSE_FLOAT32, TTFUSE_FLOAT16, TTFUSE_BFLOAT16, TTFUSE_FLOAT64 };
typedef int32_t ttfuse_activation;
enum { TTFUSE_NO_ACTIVATION, TTFUSE_RELU, TTFUSE_GELU, TTFUSE_SILU };
typedef int32_t ttfuse_device_kind;
enum { TTFUSE_CPU, TTFUSE_CUDA };
typedef int32_t ttfuse_rank_source;
enum { TTFUSE_HOST_RANK, TTFUSE_DEVICE_RANK, TTFUSE_RANK_PER_TOKEN };
typedef int32_t ttfuse_compute;
enum { TTFUSE_UNQUANTIZED, TTFUSE_COMPUTE_FP8_E4M3, TTFUSE_COMPUTE_INT8, TTFUSE_COMPUTE_NVFP4 };

typedef struct ttfuse_device {
  ttfuse_device_kind kind;
  int32_t index;
} ttfuse_device;

typedef struct ttfuse_core {
  const void* data;
  int64_t shape[4];   /* rank_left, out, in, rank_right */
  int64_t strides[4]; /* In elements. All 0 means contiguous. */
} ttfuse_core;

/* Borrowed, and not needed once the layer is created. */
typedef struct ttfuse_weights {
  const ttfuse_core* cores;
  size_t core_count;
  ttfuse_dtype dtype;   /* Of the cores and the bias. It has no default. */
  const void* bias;     /* out_features values, or NULL. */
  const int64_t* ranks; /* The declared ranks, in host memory. None allows every rank. */
  size_t rank_count;
  ttfuse_device device; /* Where the cores and the bias are. */
} ttfuse_weights;

typedef struct ttfuse_options {
  ttfuse_device device;      /* Where the layer runs. */
  ttfuse_dtype dtype;        /* Of x and y. By default the cores' type, or float32 for float64 cores. */
  size_t max_resident_bytes; /* 0 takes the default. The cores and bias are kept whatever it is. */
  int32_t device_ranks;      /* Unless 0, prepares for calls whose ranks are on the device. */
  ttfuse_compute compute;    /* Lets a call multiply in that format where it is faster. The plan's text tells. */
} ttfuse_options;

/* Its pointers are valid as long as the layer is. */
typedef struct ttfuse_layer_info {
  int64_t in_features, out_features, full_rank, parameters;
  size_t core_count;
  const int64_t* ranks; /* The declared ranks. */
  size_t rank_count;
  int32_t has_bias;
  ttfuse_dtype dtype; /* Of x and y. */
  ttfuse_device device;
  size_t resident_bytes;
} ttfuse_layer_info;

/* y = activation(x W^T + bias + residual). All buffers are on the layer's device and of its type. */
typedef struct ttfuse_call {
  const void* x; /* tokens x in_features */
  void* y;       /* tokens x out_features, packed, and apart from x. */
  int64_t tokens;
  int64_t rank;     /* At least 1. It has no default: pass TTFUSE_FULL_RANK for the whole layer. */
  int64_t x_stride; /* Elements from one row of x to the next. 0 means packed. */
  ttfuse_activation activation;
  const void* residual; /* NULL, or shaped like y. It may be y itself. */
  void* workspace;      /* Aligned to TTFUSE_WORKSPACE_ALIGNMENT, and used by one call at a time. */
  size_t workspace_bytes;
  void* stream;                   /* A cudaStream_t. */
  int32_t threads;                /* CPU threads. 0 takes OpenMP's setting. */
  ttfuse_rank_source rank_source; /* Unless it is the host, device_ranks replaces rank. */
  const int32_t* device_ranks;    /* One, or one a token. A rank that is not allowed gives a row of NaN. */
} ttfuse_call;

typedef struct ttfuse_plan_info {
  size_t workspace_bytes;
  double predicted_us;
  const char* text; /* Valid until this thread asks for another. */
} ttfuse_plan_info;

typedef struct ttfuse_tuning {
  int32_t model_tactic, winning_tactic;
  double model_us, winning_us;
} ttfuse_tuning;

/* A prepared layer. It is safe to use from many threads. */
typedef struct ttfuse_layer ttfuse_layer;

const char* ttfuse_version(void);
/* The message of this thread's latest failure, or "". Valid until the next one. */
const char* ttfuse_last_error(void);
ttfuse_status ttfuse_cuda_device_count(int32_t* count);

/* `options` may be NULL. On failure `*layer` is NULL. */
ttfuse_status ttfuse_layer_create(const ttfuse_weights* weights, const ttfuse_options* options, ttfuse_layer** layer);
/* Reads a safetensors file. `name` may be NULL if it has only one layer. */
ttfuse_status ttfuse_layer_load(const char* path, const char* name, const ttfuse_options* options,
                                ttfuse_layer** layer);
/* NULL is allowed. */
void ttfuse_layer_destroy(ttfuse_layer* layer);

ttfuse_status ttfuse_layer_query(const ttfuse_layer* layer, ttfuse_layer_info* info);
/* The workspace that the fastest plan needs. With less, a call takes the fastest plan that fits. */
ttfuse_status ttfuse_layer_workspace_bytes(const ttfuse_layer* layer, int64_t tokens, int64_t rank, size_t* bytes);
/* Describes the plan of such a call. `*text` is valid until this thread asks for another. */
ttfuse_status ttfuse_layer_plan_text(const ttfuse_layer* layer, int64_t tokens, int64_t rank, size_t workspace_bytes,
                                     const char** text);
/* Does not allocate or synchronise. */
ttfuse_status ttfuse_layer_run(const ttfuse_layer* layer, const ttfuse_call* call);

/* The next three read no buffer of the call, and take its workspace_bytes as a limit: it may be TTFUSE_ANY_WORKSPACE.
 */
/* Tactics are numbered from 0, the cost model's choice. The numbers depend on the tokens and the rank alone. */
ttfuse_status ttfuse_layer_tactic_count(const ttfuse_layer* layer, const ttfuse_call* call, int32_t* count);
ttfuse_status ttfuse_layer_plan(const ttfuse_layer* layer, const ttfuse_call* call, int32_t tactic,
                                ttfuse_plan_info* info);
/* Times the tactics on random data. The winner then serves such calls in this process. `tuning` may be NULL. */
ttfuse_status ttfuse_layer_tune(const ttfuse_layer* layer, const ttfuse_call* call, ttfuse_tuning* tuning);

/* Allocates on the host unless the tactic was used lately for such a call. */
ttfuse_status ttfuse_layer_run_tactic(const ttfuse_layer* layer, const ttfuse_call* call, int32_t tactic);
/* Merges this process's winners into the tuning cache, for later processes. */
ttfuse_status ttfuse_save_tuning(void);

/* Dense matrices in 8 or 4 bits, and C = alpha A B^T on them. docs/precision.md describes both. */

/* In place of an algorithm's number: the tuned one if there is one, else the first. */
#define TTFUSE_BEST_ALGORITHM (-1)

typedef int32_t ttfuse_format;
enum { TTFUSE_FP8_E4M3, TTFUSE_FP8_E5M2, TTFUSE_INT8, TTFUSE_NVFP4 };
/* A matrix's scale comes from its largest magnitude, with or without waiting to refuse NaN and infinity, or is given.
 */
typedef int32_t ttfuse_scaling;
enum { TTFUSE_CHECKED_SCALE, TTFUSE_UNCHECKED_SCALE, TTFUSE_GIVEN_SCALE };

/* Borrowed. On a GPU, both pointers are aligned to 16 bytes. */
typedef struct ttfuse_quantized_matrix {
  ttfuse_format format;
  int64_t rows, columns;    /* Values, not bytes. */
  const void* codes;        /* Packed rows. */
  const void* block_scales; /* For NVFP4 alone: swizzled E4M3. */
  size_t block_scale_bytes;
} ttfuse_quantized_matrix;

/* Where the buffers of a call are, and what runs it. */
typedef struct ttfuse_site {
  ttfuse_device device;
  void* stream;    /* A cudaStream_t. */
  int32_t threads; /* CPU threads. 0 takes OpenMP's setting. */
} ttfuse_site;

typedef struct ttfuse_quantize_call {
  ttfuse_format format;
  int64_t rows, columns;
  const void* values; /* Packed rows. */
  ttfuse_dtype dtype; /* Of the values. It has no default. */
  void* codes;
  void* block_scales;
  size_t block_scale_bytes;
  float* scale;
  ttfuse_scaling scaling;
} ttfuse_quantize_call;

/* All buffers are on the runner's device. On a GPU, they are aligned to 16 bytes. */
typedef struct ttfuse_gemm_call {
  ttfuse_quantized_matrix a, b; /* m x k and n x k */
  const float* alpha;
  void* c;         /* m x n, packed. */
  void* workspace; /* Aligned to TTFUSE_WORKSPACE_ALIGNMENT. If NULL, the runner lends some from its pool. */
  size_t workspace_bytes;
  void* stream;
  int32_t threads;
} ttfuse_gemm_call;

typedef struct ttfuse_gemm_tuning {
  int32_t winner;
  double first_us, winner_us;
} ttfuse_gemm_tuning;

/* It is safe to use from many threads and streams. */
typedef struct ttfuse_gemm_runner ttfuse_gemm_runner;

ttfuse_status ttfuse_block_scale_bytes(ttfuse_format format, int64_t rows, int64_t columns, size_t* bytes);
/* From row-major NVFP4 scales, rows x columns / 16, in host memory. */
ttfuse_status ttfuse_swizzle_block_scales(const void* plain, int64_t rows, int64_t columns, void* swizzled);
/* `site` may be NULL for the CPU. */
ttfuse_status ttfuse_quantize_matrix(const ttfuse_quantize_call* call, const ttfuse_site* site);
/* A NULL `scale` means 1. */
ttfuse_status ttfuse_dequantize_matrix(const ttfuse_quantized_matrix* matrix, const float* scale, void* values,
                                       ttfuse_dtype dtype, const ttfuse_site* site);

/* A layer's call with a quantised x, in place of the call's own. The first reads no buffer. */
ttfuse_status ttfuse_layer_plan_quantized(const ttfuse_layer* layer, const ttfuse_call* call,
                                          const ttfuse_quantized_matrix* x, ttfuse_plan_info* info);
ttfuse_status ttfuse_layer_run_quantized(const ttfuse_layer* layer, const ttfuse_call* call,
                                         const ttfuse_quantized_matrix* x, const float* x_scale);

/* On failure `*runner` is NULL. */
ttfuse_status ttfuse_gemm_runner_create(ttfuse_device device, ttfuse_dtype out_dtype, ttfuse_gemm_runner** runner);
/* NULL is allowed. */
void ttfuse_gemm_runner_destroy(ttfuse_gemm_runner* runner);
/* The next three read the call's formats and sizes, and none of its buffers. */
ttfuse_status ttfuse_get_num_heuristic_algos(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call,
                                             int32_t* count);
ttfuse_status ttfuse_gemm_workspace_bytes(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call, int32_t algo,
                                          size_t* bytes);
/* The winner then serves such calls in this process. `tuning` may be NULL. */
ttfuse_status ttfuse_tune_gemm(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call,
                               ttfuse_gemm_tuning* tuning);
/* Does not synchronise. With no heuristic algorithm, it takes the library's default. */
ttfuse_status ttfuse_run_gemm(const ttfuse_gemm_runner* runner, const ttfuse_gemm_call* call, int32_t algo);

#ifdef __cplusplus
}
#endif

#endif
