#include "cuda/backend.hpp"

#include <map>
#include <memory>
#include <mutex>

#include "cuda/library_products.hpp"
#include "cuda/library_tactics.hpp"
#include "cuda/scaled_matmul.hpp"
#include "cuda/status.hpp"
#include "cuda/timer.hpp"
#include "cuda/traits.hpp"
#include "plan/gpu_model.hpp"
#include "tt/check.hpp"

namespace ttfuse::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  /// The device is current.
  explicit CudaBackend(int device) : device_(device), model_(traits(device, library_)) {}

  [[nodiscard]] std::string name() const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device_), "read the GPU's name");
    return properties.name;
  }

  [[nodiscard]] const CostModel& cost_model() const override { return model_; }

  void pack(const Operands& operands, const PackLayout& layout, void* pack, Stream stream,
            int /*threads*/) const override {
    const DeviceScope scope(device_);
    launch_pack(operands, layout, pack, stream);
    if constexpr (TTFUSE_HAS_WGMMA) {
      if (layout.codes) launch_pack_codes(layout, *layout.codes, operands.dtype, pack, stream);
    }
  }

  void run(const Plan& plan, const Operands& operands, const void* pack, const Call& call) const override {
    const DeviceScope scope(device_);
    const Job job{plan, operands, pack, call};
    if (operands.dtype == DType::f32) return launch<DType::f32>(job);
    if (operands.dtype == DType::f16) return launch<DType::f16>(job);
    launch<DType::bf16>(job);
  }

  void multiply(std::span<const Product> products, Stream stream, int /*threads*/) const override {
    const DeviceScope scope(device_);
    run_products(library_, products, stream);
  }

  void copy_rows(const RowCopy& copy, Stream stream) const override {
    const DeviceScope scope(device_);
    launch_copy_rows(copy, stream);
  }

  void pad_rows(const RowPadding& padding, Stream stream) const override {
    const DeviceScope scope(device_);
    launch_pad_rows(padding, stream);
  }

  void half_gradient(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream) const override {
    const DeviceScope scope(device_);
    if constexpr (TTFUSE_HAS_WGMMA) {
      if (model_.traits().has_wgmma) return launch_half_gradient_wgmma(plan, call, stream);
    }
    launch_half_gradient_mma_sync(plan, call, stream);
  }

  [[nodiscard]] void* allocate(size_t bytes) const override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes).c_str());
    return memory;
  }

  void free(void* memory) const noexcept override { cudaFree(memory); }

  void copy(void* to, const void* from, size_t bytes) const override {
    const DeviceScope scope(device_);
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy memory");
    synchronize(nullptr);
  }

  void synchronize(Stream stream) const override {
    const DeviceScope scope(device_);
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "finish its work");
  }

  [[nodiscard]] double time_us(const std::function<void(Stream)>& call) const override {
    const DeviceScope scope(device_);
    return time_warm_us(call);
  }

 private:
  static GpuTraits traits(int device, const LibraryGemm& library) {
    GpuTraits traits = read_traits(device);
    traits.has_library_gemm = library.is_available();
    traits.has_native_fp4 = has_native_fp4(capability_of(device));
    return traits;
  }

  template <DType kType>
  void launch(const Job& job) const {
    switch (job.plan.tactic) {
      case Tactic::kron:
        if constexpr (TTFUSE_HAS_WGMMA && kType != DType::f32) {
          if (job.plan.compute) return launch_kron_codes<kType>(job);
          if (model_.traits().has_wgmma) return launch_kron_wgmma<kType>(job);
        }
        return launch_kron_mma_sync<kType>(job);
      case Tactic::decode:
        return launch_decode<kType>(job);
      case Tactic::lowrank:
        return launch_lowrank<kType>(job);
      case Tactic::chain:
        return launch_chain(job);
      case Tactic::rebuild:
      case Tactic::gemms:
        return run_library_tactic(library_, job);
      case Tactic::cascade:
        fail(ErrorKind::invalid_argument, "the tactic cascade runs only on the CPU");
    }
  }

  int device_;
  LibraryGemm library_;
  GpuModel model_;
};

}  // namespace

int device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

const Backend& backend(int index) {
  static std::mutex mutex;
  // Never destroyed, so that a layer in static storage can still free its memory.
  static auto& backends = *new std::map<int, CudaBackend>;
  const std::lock_guard lock(mutex);
  if (const auto found = backends.find(index); found != backends.end()) return found->second;

  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    fail(ErrorKind::device, "device cuda:{} was asked for, but no GPU was found: {}", index,
         cudaGetErrorString(status));
  }
  if (index < 0 || index >= count)
    fail(ErrorKind::device, "device cuda:{} was asked for, but there are {} GPUs", index, count);
  const DeviceScope scope(index);
  return backends.try_emplace(index, index).first->second;
}

CallTimer cold_timer(int index, void* input) {
  const DeviceScope scope(index);
  return [index, timer = std::make_shared<ColdTimer>(input)](int calls, const auto& call) {
    const DeviceScope timing_scope(index);
    return timer->us(calls, call);
  };
}

}  // namespace ttfuse::cuda
