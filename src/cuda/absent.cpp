// Stands in for this folder in a build without the CUDA toolkit.
#include "cuda/backend.hpp"
#include "gemm/backend.hpp"
#include "tt/check.hpp"

namespace ttfuse::cuda {
namespace {

[[noreturn]] void refuse(int index) {
  fail(ErrorKind::device, "device cuda:{} was asked for, but this build of ttfuse has no CUDA support", index);
}

}  // namespace

int device_count() { return 0; }

const Backend& backend(int index) { refuse(index); }

const GemmBackend& gemm_backend(int index) { refuse(index); }

CallTimer cold_timer(int index, void* /*input*/) { refuse(index); }

}  // namespace ttfuse::cuda
