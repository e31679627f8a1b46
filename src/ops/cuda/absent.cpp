// Stands in for this folder in a build without the CUDA toolkit.
#include "ops/cuda/device.hpp"
#include "ops/kernels.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::ops {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorKind::device, "a GPU was asked for, but this build of ttfuse has no CUDA support");
}

}  // namespace

Device current_gpu() { refuse(); }
void on_gpu::with_current(int, const std::function<void()>&) { refuse(); }
void on_gpu::copy(const Task&, const void*, void*, size_t) { refuse(); }
int64_t* on_gpu::blank_announcement() { refuse(); }
int64_t on_gpu::await_announcement(const Task&) { refuse(); }
void on_gpu::add_scalar(const Task&, float, int) { refuse(); }
void on_gpu::nonzero(const Task&) { refuse(); }
void on_gpu::circular_pad(const Task&, const Padding&, int) { refuse(); }

}  // namespace ttfuse::ops
