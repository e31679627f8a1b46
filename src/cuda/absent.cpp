// Stands in for this folder in a build without the CUDA toolkit.
#include "cuda/backend.hpp"
#include "tt/check.hpp"

namespace ttfuse::cuda {

int device_count() { return 0; }

const Backend& backend(int index) {
  fail(ErrorKind::device, "device cuda:{} was asked for, but this build of ttfuse has no CUDA support", index);
}

}  // namespace ttfuse::cuda
