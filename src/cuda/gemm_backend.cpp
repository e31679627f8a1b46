#include <map>
#include <mutex>

#include "cuda/backend.hpp"
#include "cuda/matrix_codes.hpp"
#include "cuda/scaled_matmul.hpp"
#include "cuda/status.hpp"
#include "cuda/traits.hpp"
#include "plan/gpu_workspace.hpp"

namespace ttfuse::cuda {
namespace {

/// Lends memory in a stream's order, so calls on other streams never share it. It keeps what it has once had.
cudaMemPool_t make_pool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  uint64_t kept_bytes = std::numeric_limits<uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes), "set up a memory pool");
  return pool;
}

class CudaGemmBackend final : public GemmBackend {
 public:
  /// The device is current.
  explicit CudaGemmBackend(int device)
      : device_(device), capability_(capability_of(device)), zero_(device_zero()), handle_(cublas::create_handle()) {}

  void find_scale(const QuantizeCall& call, const Site& site) const override {
    const DeviceScope scope(device_);
    launch_find_scale(call, site.stream);
  }

  [[nodiscard]] float read_scale(const float* scale, Stream stream) const override {
    const DeviceScope scope(device_);
    float value = 0;
    auto* queue = static_cast<cudaStream_t>(stream);
    check(cudaMemcpyAsync(&value, scale, sizeof(float), cudaMemcpyDeviceToHost, queue), "read a scale");
    check(cudaStreamSynchronize(queue), "wait for a scale");
    return value;
  }

  void encode(const QuantizeCall& call, const Site& site) const override {
    const DeviceScope scope(device_);
    launch_encode(call, site.stream);
  }

  void decode(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype,
              const Site& site) const override {
    const DeviceScope scope(device_);
    launch_decode_matrix(matrix, scale, values, dtype, site.stream);
  }

  [[nodiscard]] GemmAlgorithms algorithms(const GemmShape& shape, DType out_dtype) const override {
    if (handle_ == nullptr) {
      fail(ErrorKind::device, "a scaled GEMM on cuda:{} needs libcublasLt.so.{}, which could not be loaded", device_,
           CUBLAS_VER_MAJOR);
    }
    const DeviceScope scope(device_);
    const bool native = is_native(shape, out_dtype, capability_);
    // The heuristic looks at which scales are set, but does not read them.
    const GemmCall outline{.a = {shape.a_format, shape.m, shape.k, nullptr, zero_},
                           .b = {shape.b_format, shape.n, shape.k, nullptr, zero_},
                           .alpha = zero_};
    const ScaledGemmWorkspace layout(shape, native);
    GemmAlgorithms found{ScaledMatmul(outline, out_dtype, native, zero_).heuristic_algorithms(handle_),
                         {.workspace_bytes = layout.bytes(0)}};
    for (GemmAlgorithm& algorithm : found.listed) algorithm.workspace_bytes = layout.bytes(algorithm.workspace_bytes);
    return found;
  }

  void multiply(const GemmCall& call, DType out_dtype, const GemmAlgorithm& algorithm) const override {
    const DeviceScope scope(device_);
    if (call.workspace != nullptr || algorithm.workspace_bytes == 0) return run(call, out_dtype, algorithm);
    std::call_once(pool_is_made_, [&] { pool_ = make_pool(device_); });
    auto* stream = static_cast<cudaStream_t>(call.stream);
    GemmCall lent = call;
    check(cudaMallocFromPoolAsync(&lent.workspace, algorithm.workspace_bytes, pool_, stream), "allocate a workspace");
    const auto give_back = [stream](void* memory) { cudaFreeAsync(memory, stream); };
    const std::unique_ptr<void, decltype(give_back)> loan(lent.workspace, give_back);
    run(lent, out_dtype, algorithm);
  }

 private:
  void run(GemmCall call, DType out_dtype, const GemmAlgorithm& algorithm) const {
    const bool native = is_native(call.shape(), out_dtype, capability_);
    const ScaledGemmWorkspace layout(call.shape(), native);
    std::byte* start = library_aligned(call.workspace);
    std::span<std::byte> library_part;
    if (algorithm.workspace_bytes > 0) {
      library_part = {start + layout.library, algorithm.workspace_bytes - kLibraryAlignment - layout.library};
    }
    if (!native) {
      launch_decode_matrix(call.a, nullptr, start, unpacked_dtype(out_dtype), call.stream);
      launch_decode_matrix(call.b, nullptr, start + layout.b, unpacked_dtype(out_dtype), call.stream);
      call.a.codes = start;
      call.b.codes = start + layout.b;
    }
    ScaledMatmul(call, out_dtype, native, zero_).run(handle_, algorithm, library_part);
  }

  int device_;
  int capability_;
  const float* zero_;
  // Never destroyed: they live as long as the process, and CUDA may shut down first.
  cublasLtHandle_t handle_;
  mutable cudaMemPool_t pool_ = nullptr;
  mutable std::once_flag pool_is_made_;
};

}  // namespace

const GemmBackend& gemm_backend(int index) {
  backend(index);  // Throws if there is no such GPU.
  static std::mutex mutex;
  static auto& backends = *new std::map<int, CudaGemmBackend>;
  const std::lock_guard lock(mutex);
  const DeviceScope scope(index);
  return backends.try_emplace(index, index).first->second;
}

}  // namespace ttfuse::cuda
