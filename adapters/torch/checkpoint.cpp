#include "checkpoint.hpp"

#include <cstring>

namespace ttfuse::pytorch {

TensorFile checkpoint_of(const Json& request, const std::vector<Tensor>& tensors) {
  TensorFile file{request.at("path").get<std::string>(), {}, request.at("metadata")};
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const Json& entry = request.at("tensors").at(i);
    const auto shape = shape_of(tensor);
    const std::span bytes(static_cast<const std::byte*>(tensor.data_ptr()), tensor.numel() * tensor.element_size());
    file.tensors.emplace(entry.at(0), ttfuse::Tensor{entry.at(1), {shape.begin(), shape.end()}, bytes});
  }
  return file;
}

Reply reply_with(const Tensors& converted, const Tensors& unchanged, Json reply, const Tensor& neighbour) {
  std::vector<Tensor> copies;
  reply["converted"] = reply["unchanged"] = Json::array();
  for (const auto& [name, tensor] : converted) {
    const Tensor& bytes = copies.emplace_back(allocate_bytes(tensor.bytes.size(), neighbour));
    std::memcpy(bytes.data_ptr(), tensor.bytes.data(), tensor.bytes.size());
    reply["converted"].push_back({name, tensor.dtype, tensor.shape});
  }
  for (const auto& [name, tensor] : unchanged) reply["unchanged"].push_back(name);
  return {copies, reply.dump()};
}

}  // namespace ttfuse::pytorch
