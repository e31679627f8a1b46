// The TT operator's definition, and how its attributes become a layer and a state.
#include "ops/operators/built_in.hpp"
#include "ops/operators/tt_codes.hpp"
#include "ops/operators/tt_linear.hpp"
#include "runtime/buffer_checks.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

constexpr const char* kRanksName = "active_ranks";

Shape shape_of(const Attributes& attributes) {
  const auto& in_modes = attributes.get<Integers>("in_modes");
  const int64_t max_rank = attributes.get<int64_t>("max_tt_rank");
  require(max_rank >= 1, "max_tt_rank is {}, expected at least 1", max_rank);
  Integers bonds = attributes.get<Integers>("bonds");
  if (bonds.empty() && !in_modes.empty()) bonds.assign(in_modes.size() - 1, max_rank);
  Shape shape(in_modes, attributes.get<Integers>("out_modes"), bonds);
  require(shape.full_rank() <= max_rank, "bonds is {}, expected none above the max_tt_rank of {}", bonds, max_rank);
  return shape;
}

Activation activation_of(const std::string& name) {
  constexpr std::array<std::string_view, 4> kNames{"none", "relu", "gelu", "silu"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "activation is {:?}, expected one of {}", name, kNames);
  return static_cast<Activation>(found - kNames.begin());
}

DType dtype_of(std::string_view name, Type type) {
  if (const auto dtype = float_dtype(type)) return *dtype;
  fail(ErrorKind::invalid_argument, "{} holds {}, expected a floating type", name, to_string(type));
}

TTLinear::Settings settings_of(const Attributes& attributes) {
  const int64_t rank = attributes.get<int64_t>("active_rank");
  const int64_t workspace = attributes.get<int64_t>("max_workspace_bytes");
  require(rank >= 1, "active_rank is {}, expected at least 1", rank);
  require(workspace >= 0, "max_workspace_bytes is {}, expected at least 0", workspace);
  return {rank, activation_of(attributes.get<std::string>("activation")), static_cast<size_t>(workspace)};
}

class TTFromFields final : public TTLinear {
 public:
  explicit TTFromFields(const Attributes& attributes)
      : TTLinear(&layer_, settings_of(attributes)),
        layer_({.shape = shape_of(attributes), .ranks = attributes.get<Integers>("ranks")}, kRanksName),
        cores_(attributes.get<WeightArray>("cores")),
        bias_(attributes.get<WeightArray>("bias")),
        bias_dtype_(dtype_of("bias", bias_.type)),
        max_resident_bytes_(attributes.get<int64_t>("max_resident_bytes")) {
    LayerSpec& spec = layer_.spec;
    if (attributes.get<Integers>("quantization").empty()) {
      check_plain_cores(attributes);
      spec.core_dtype = dtype_of("cores", cores_.type);
    } else {
      spec.core_dtype = codes_.emplace(attributes, spec.shape).dtype();
    }
    spec.has_bias = bias_.count > 0;
    require(!spec.has_bias || bias_.count == spec.shape.out_features(), "bias has {} values, expected none or {}",
            bias_.count, spec.shape.out_features());
    if (const auto& name = attributes.get<std::string>("compute"); !name.empty()) compute_ = format_named(name);
    require(max_resident_bytes_ >= -1, "max_resident_bytes is {}, expected -1 or more", max_resident_bytes_);
  }

  StateLayout bind(const Target& target) override {
    Options options{.device = target.device,
                    .dtype = float_dtype(target.inputs[kX].type),
                    .device_ranks = has_input(target.inputs, kRanks)};
    if (max_resident_bytes_ >= 0) options.max_resident_bytes = max_resident_bytes_;
    options.compute = compute_;
    layer_.bind(options);
    return {layer_.engine().resident_bytes(), layer_.engine().id()};
  }

  void write_state(std::byte* host) const override {
    const Weights held = layer_.engine().weights_in(host);
    size_t offset = 0;
    for (size_t k = 0; k < held.cores.size(); ++k) {
      const int64_t count = held.cores[k].shape.elements();
      const std::vector<std::byte> decoded = codes_ ? codes_->decoded(k) : std::vector<std::byte>();
      const std::byte* values = codes_ ? decoded.data() : cores_.bytes->data() + offset;
      convert(values, layer_.spec.core_dtype, const_cast<void*>(held.cores[k].data), held.dtype, count);
      offset += count * size_of(cores_.type);
    }
    if (compute_) check_finite(held);
    if (layer_.spec.has_bias)
      convert(bias_.bytes->data(), bias_dtype_, const_cast<void*>(held.bias), layer_.engine().dtype(), bias_.count);
  }

  void finish_state(void* state, Stream stream) const override { layer_.engine().pack(state, stream); }

 private:
  void check_plain_cores(const Attributes& attributes) const {
    require(attributes.get<WeightArray>("block_scales").count + attributes.get<WeightArray>("bond_scales").count == 0,
            "there are scales, but the field 'quantization' is missing");
    const Shape& shape = layer_.spec.shape;
    if (cores_.count == shape.parameters()) return;
    fail(ErrorKind::invalid_argument, "cores has {} values, but the layer {} needs {}", cores_.count, to_string(shape),
         shape.parameters());
  }

  TTLayer layer_;
  WeightArray cores_, bias_;
  std::optional<TTCodes> codes_;
  DType bias_dtype_;
  int64_t max_resident_bytes_;
  std::optional<ttfuse::Format> compute_;
};

}  // namespace

Definition define_tt_linear() {
  const auto in = [](Type type) { return Combination{{type}, {Type::i32}, {type}, {type}}; };
  return {
      .space = "tensorrt_llm",
      .name = "QTensorFormerPlugin_TRT",
      .version = "2.1.0",
      .inputs = {{.name = "x", .strided_rows = true},
                 {.name = kRanksName, .optional = true},
                 {.name = "residual", .optional = true, .revision = 1}},
      .outputs = {{"y"}},
      .attributes = {required<WeightArray>("cores"), with_default<WeightArray>("bias"), required<Integers>("in_modes"),
                     required<Integers>("out_modes"), required<int64_t>("max_tt_rank"),
                     with_default<int64_t>("active_rank", kFullRank), with_default<Integers>("bonds"),
                     with_default<Integers>("ranks"), with_default<std::string>("activation", "none"),
                     with_default<int64_t>("max_workspace_bytes", 0), with_default<int64_t>("max_resident_bytes", -1),
                     in_revision(1, with_default<Integers>("quantization")),
                     in_revision(1, with_default<WeightArray>("block_scales")),
                     in_revision(1, with_default<WeightArray>("bond_scales")),
                     in_revision(2, with_default<std::string>("compute"))},
      .combinations = {in(Type::f32), in(Type::f16), in(Type::bf16)},
      .create = create<TTFromFields>};
}

}  // namespace ttfuse::ops
