#include "ttfuse/shape.hpp"

#include <functional>
#include <numeric>

#include "tt/check.hpp"

namespace ttfuse {
namespace {

std::vector<CoreShape> cores_of(std::span<const int64_t> in_modes, std::span<const int64_t> out_modes,
                                std::span<const int64_t> bonds) {
  const size_t count = in_modes.size();
  require(out_modes.size() == count, "there are {} input modes and {} output modes, expected one of each a core", count,
          out_modes.size());
  require(count == 0 || bonds.size() == count - 1, "there are {} bonds, but {} cores need {}", bonds.size(), count,
          count - 1);
  std::vector<CoreShape> cores(count);
  for (size_t k = 0; k < count; ++k) {
    cores[k] = {k == 0 ? 1 : bonds[k - 1], out_modes[k], in_modes[k], k + 1 == count ? 1 : bonds[k]};
  }
  return cores;
}

void check_core(size_t k, const CoreShape& core) {
  const std::array sizes{core.rank_left, core.out_mode, core.in_mode, core.rank_right};
  require(std::ranges::min(sizes) >= 1, "cores.{} has shape {}, expected every size to be at least 1", k, sizes);
  require(std::max(core.rank_left, core.rank_right) <= kMaxBond, "cores.{} has shape {}, but the limit on a bond is {}",
          k, sizes, kMaxBond);
  require(std::max(core.out_mode, core.in_mode) <= kMaxFeatures,
          "cores.{} has shape {}, but the limit on features is {}", k, sizes, kMaxFeatures);
  require(core.out_mode * core.in_mode <= kMaxCoreElements / (core.rank_left * core.rank_right),
          "cores.{} has shape {}, but the limit on a core is {} elements", k, sizes, kMaxCoreElements);
}

std::vector<int64_t> column(std::span<const CoreShape> cores, int64_t CoreShape::* field) {
  std::vector<int64_t> values(cores.size());
  std::ranges::transform(cores, values.begin(), field);
  return values;
}

}  // namespace

Shape::Shape(std::vector<CoreShape> cores) : cores_(std::move(cores)) {
  require(!cores_.empty() && cores_.size() <= kMaxCores, "the layer has {} cores, expected 1 to {}", cores_.size(),
          kMaxCores);
  require(cores_.front().rank_left == 1, "cores.0 has left rank {}, expected 1 at the start of the train",
          cores_.front().rank_left);
  require(cores_.back().rank_right == 1, "cores.{} has right rank {}, expected 1 at the end of the train",
          cores_.size() - 1, cores_.back().rank_right);
  for (size_t k = 0; k < cores_.size(); ++k) {
    const CoreShape& core = cores_[k];
    check_core(k, core);
    if (k > 0) {
      require(core.rank_left == cores_[k - 1].rank_right,
              "cores.{} has left rank {}, expected {}, the right rank of cores.{}", k, core.rank_left,
              cores_[k - 1].rank_right, k - 1);
    }
    in_features_ *= core.in_mode;
    out_features_ *= core.out_mode;
    require(std::max(in_features_, out_features_) <= kMaxFeatures,
            "the modes up to cores.{} make {} inputs and {} outputs, but the limit on features is {}", k, in_features_,
            out_features_, kMaxFeatures);
    full_rank_ = std::max(full_rank_, core.rank_right);
  }
}

Shape::Shape(std::span<const int64_t> in_modes, std::span<const int64_t> out_modes, std::span<const int64_t> bonds)
    : Shape(cores_of(in_modes, out_modes, bonds)) {}

int64_t Shape::parameters(int64_t rank) const {
  return std::transform_reduce(cores_.begin(), cores_.end(), int64_t{0}, std::plus{},
                               [rank](const CoreShape& core) { return core.sliced(rank).elements(); });
}

std::vector<int64_t> Shape::in_modes() const { return column(cores_, &CoreShape::in_mode); }
std::vector<int64_t> Shape::out_modes() const { return column(cores_, &CoreShape::out_mode); }
std::vector<int64_t> Shape::bonds() const { return column(std::span(cores_).subspan(1), &CoreShape::rank_left); }

bool Shape::allows(int64_t rank, std::span<const int64_t> declared) const {
  const auto serves = [&](int64_t listed) { return std::min(listed, full_rank_) == std::min(rank, full_rank_); };
  return rank >= 1 && (declared.empty() || std::ranges::any_of(declared, serves));
}

int64_t Shape::active_rank(int64_t rank, std::span<const int64_t> declared) const {
  require(rank >= 1, "the active rank is {}, expected at least 1", rank);
  const int64_t active = std::min(rank, full_rank_);
  require(allows(rank, declared), "the active rank is {}, expected one of the layer's declared ranks {}", active,
          declared);
  return active;
}

int64_t Shape::tokens_of(std::span<const int64_t> x_shape) const {
  if (x_shape.empty() || x_shape.back() != in_features_) {
    fail(ErrorKind::invalid_argument, "x has shape {}, but input modes {} need {} columns", x_shape, in_modes(),
         in_features_);
  }
  return std::reduce(x_shape.begin(), x_shape.end() - 1, int64_t{1}, std::multiplies{});
}

std::string to_string(const Shape& shape) {
  const auto modes = fmt::format("{} -> {}", fmt::join(shape.in_modes(), "x"), fmt::join(shape.out_modes(), "x"));
  return shape.cores().size() == 1 ? modes : fmt::format("{}, bonds {}", modes, fmt::join(shape.bonds(), "x"));
}

}  // namespace ttfuse
