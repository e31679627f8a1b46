#include "tensors.hpp"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

/// The shim's own numbers: torch::stable::Device takes several more calls, and refuses devices that it has no name for.
struct Place {
  int32_t type = 0, index = 0;

  explicit Place(const Tensor& tensor) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &index));
  }
  bool operator==(const Place&) const = default;
};

std::string device_text(const Tensor& tensor) {
  if (tensor.is_cpu() || tensor.is_cuda()) return to_string(device_of(tensor));
  return Place(tensor).type == aoti_torch_device_type_meta() ? "meta" : "another accelerator";
}

std::optional<DType> to_dtype(ScalarType type) {
  switch (type) {
    case ScalarType::Float:
      return DType::f32;
    case ScalarType::Half:
      return DType::f16;
    case ScalarType::BFloat16:
      return DType::bf16;
    case ScalarType::Double:
      return DType::f64;
    default:
      return std::nullopt;
  }
}

std::string_view dtype_text(ScalarType type) {
  const auto dtype = to_dtype(type);
  return dtype ? to_string(*dtype) : torch::headeronly::toString(type);
}

}  // namespace

DType dtype_of(std::string_view name, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (const auto dtype = to_dtype(type)) return *dtype;
  fail(ErrorKind::invalid_argument, "{} has dtype {}, expected float32, float16, bfloat16 or float64", name,
       dtype_text(type));
}

Device device_of(const Tensor& tensor) {
  return tensor.is_cuda() ? Device::cuda(tensor.get_device_index()) : Device::cpu();
}

void check_dtype(std::string_view name, const Tensor& tensor, std::string_view owner, DType expected) {
  const ScalarType type = tensor.scalar_type();
  if (to_dtype(type) == expected) return;
  fail(ErrorKind::invalid_argument, "{} has dtype {}, expected {}, the dtype of {}", name, dtype_text(type),
       to_string(expected), owner);
}

void check_device(std::string_view name, const Tensor& tensor, std::string_view owner, const Tensor& expected) {
  if (Place(tensor) == Place(expected)) return;
  fail(ErrorKind::invalid_argument, "{} is on {}, expected {}, the device of {}", name, device_text(tensor),
       device_text(expected), owner);
}

void check_shape(std::string_view name, const Tensor& tensor, std::span<const int64_t> expected) {
  const auto shape = shape_of(tensor);
  require(std::ranges::equal(shape, expected), "{} has shape {}, expected {}", name, shape, expected);
}

Tensor allocate(std::span<const int64_t> shape, ScalarType type, const Tensor& neighbour) {
  const Place place(neighbour);
  const auto shim_type = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  Integers strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  // torch::stable::empty looks its operator up by name and boxes six arguments, on every call.
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(std::ssize(shape), shape.data(), strides.data(), shim_type, place.type, place.index,
                               &handle) != AOTI_TORCH_SUCCESS) {
    fail(ErrorKind::out_of_memory, "out of memory on {} for a tensor of shape {}", device_text(neighbour), shape);
  }
  return Tensor(handle);
}

Tensor packed(const Tensor& tensor) { return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor); }

Tensor allocate_bytes(size_t bytes, const Tensor& neighbour) {
  return allocate(std::array{static_cast<int64_t>(bytes)}, ScalarType::Byte, neighbour);
}

void copy_core(const CoreView& from, const CoreView& to, const Tensor& neighbour) {
  const auto borrowed = [&](const CoreView& core) {
    const std::array sizes{core.shape.rank_left, core.shape.out_mode, core.shape.in_mode, core.shape.rank_right};
    return torch::stable::from_blob(const_cast<void*>(core.data), sizes, core.strides, neighbour.device(),
                                    neighbour.scalar_type());
  };
  Tensor target = borrowed(to);
  torch::stable::copy_(target, borrowed(from));
}

std::optional<int64_t> row_stride(const Tensor& tensor) {
  const auto shape = shape_of(tensor);
  const int64_t columns = shape.back();
  if (tensor.is_contiguous()) return columns;
  const auto strides = tensor.strides();
  if (columns > 1 && strides.back() != 1) return std::nullopt;
  int64_t stride = columns;
  int64_t rows = 1;
  for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (rows == 1) stride = strides[axis];
    if (stride < columns || strides[axis] != rows * stride) return std::nullopt;
    rows *= shape[axis];
  }
  return stride;
}

Stream current_stream(Device device) {
  if (!device.is_cuda()) return nullptr;
  // Looked up and not linked, so that the same library loads under a PyTorch without CUDA.
  static const auto get_stream = reinterpret_cast<AOTITorchError (*)(int32_t, void**)>(
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  if (get_stream == nullptr) fail(ErrorKind::device, "this PyTorch has GPU tensors, but no libtorch_cuda.so");
  Stream stream = nullptr;
  TORCH_ERROR_CODE_CHECK(get_stream(device.index, &stream));
  return stream;
}

int current_threads() { return static_cast<int>(torch::stable::get_num_threads()); }

}  // namespace ttfuse::pytorch
