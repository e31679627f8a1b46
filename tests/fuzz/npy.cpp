#include "io/npy.hpp"

#include "input_file.hpp"
#include "ttfuse/error.hpp"

/// What is accepted must read the same after it is written again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ttfuse;
  fuzz::set_file(fuzz::text_of(data, size));
  Tensor array;
  try {
    array = read_npy("x.npy");
  } catch (const Error&) {
    return 0;
  }
  fuzz::check(array.bytes.size() == array.expected_bytes("x"));
  if (const auto dtype = array.float_dtype()) {
    fuzz::set_file(npy_header(*dtype, array.shape).append(as_text(array.bytes)));
    const Tensor again = read_npy("x.npy");
    fuzz::check(again.dtype == array.dtype && again.shape == array.shape &&
                as_text(again.bytes) == as_text(array.bytes));
  }
  return 0;
}
