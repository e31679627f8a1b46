#include "ttfuse/compress.hpp"

#include <torch/csrc/stable/library.h>

#include <cstring>

#include "checkpoint.hpp"

namespace ttfuse::pytorch {
namespace {

template <class T>
std::optional<T> optional_at(const Json& request, const char* key) {
  return request.at(key).is_null() ? std::nullopt : std::optional(request.at(key).get<T>());
}

Limits limits_of(const Json& request) {
  return {optional_at<double>(request, "max_error"), optional_at<int64_t>(request, "max_rank"),
          optional_at<double>(request, "max_size")};
}

/// The cores, of which there are none if the limits cannot hold, and JSON with the errors or the reason.
Reply reply_of(const Verdict& verdict, const Tensor& like) {
  if (!verdict.layer) return {std::vector<Tensor>(), Json{{"reason", verdict.reason}}.dump()};
  std::vector<Tensor> cores;
  for (const CoreView& view : verdict.layer->cores.weights().cores) {
    const auto [rank_left, out_mode, in_mode, rank_right] = view.shape;
    const Tensor& core =
        cores.emplace_back(allocate(std::array{rank_left, out_mode, in_mode, rank_right}, like.scalar_type(), like));
    std::memcpy(core.data_ptr(), view.data, core.numel() * core.element_size());
  }
  return {cores, Json{{"error", verdict.layer->error}, {"slice_errors", verdict.layer->slice_errors}}.dump()};
}

/// `weight` is a packed matrix. So are the moments, in float32.
Reply decompose_weight(const Tensor& weight, const std::optional<Tensor>& moments, const std::string& request_text) {
  const Json request = Json::parse(request_text);
  const auto gpu = optional_at<int>(request, "gpu");
  const DecomposeOptions options{limits_of(request),
                                 request.at("in_modes"),
                                 request.at("out_modes"),
                                 request.at("tokens"),
                                 gpu ? Device::cuda(*gpu) : Device::cpu(),
                                 current_threads()};
  DenseWeight dense{weight.data_ptr(), dtype_of("the weight", weight), weight.size(0), weight.size(1)};
  if (moments)
    dense.input_moments = {static_cast<const float*>(moments->data_ptr()), static_cast<size_t>(moments->numel())};
  check_options(options);
  return reply_of(request.at("must_shrink") ? compress_weight(dense, options) : Verdict{decompose(dense, options)},
                  weight);
}

/// The cores are those of a layer, and packed.
Reply round_train(const std::vector<Tensor>& cores, const std::string& request_text) {
  Weights weights{{}, dtype_of("cores.0", cores.at(0))};
  for (const Tensor& core : cores) {
    weights.cores.push_back(
        CoreView::contiguous(core.data_ptr(), {core.size(0), core.size(1), core.size(2), core.size(3)}));
  }
  return reply_of({round_cores(weights, limits_of(Json::parse(request_text)))}, cores.front());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def("decompose_weight(Tensor weight, Tensor? moments, str request) -> (Tensor[], str)");
  library.def("round_train(Tensor[] cores, str request) -> (Tensor[], str)");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) {
  library.impl("decompose_weight", TORCH_BOX(&decompose_weight));
  library.impl("round_train", TORCH_BOX(&round_train));
}

}  // namespace ttfuse::pytorch
