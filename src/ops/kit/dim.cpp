#include "ttfuse/ops/dim.hpp"

#include <algorithm>
#include <limits>

#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

using Kind = Dim::Kind;

int64_t divide(int64_t a, int64_t b, bool round_up) {
  require(b != 0 && (b != -1 || a != std::numeric_limits<int64_t>::min()), "a dimension divides {} by {}", a, b);
  if (a % b == 0) return a / b;
  const bool truncated_up = (a < 0) != (b < 0);
  return a / b + (round_up ? 1 : 0) - (truncated_up ? 1 : 0);
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  const auto checked = [&](bool overflowed, char sign) {
    require(!overflowed, "the dimension {} {} {} does not fit in 64 bits", a, sign, b);
    return result;
  };
  switch (kind) {
    case Kind::sum:
      return checked(__builtin_add_overflow(a, b, &result), '+');
    case Kind::difference:
      return checked(__builtin_sub_overflow(a, b, &result), '-');
    case Kind::product:
      return checked(__builtin_mul_overflow(a, b, &result), '*');
    case Kind::floor_div:
    case Kind::ceil_div:
      return divide(a, b, kind == Kind::ceil_div);
    case Kind::min:
      return std::min(a, b);
    case Kind::max:
      return std::max(a, b);
    default:
      return (kind == Kind::equal ? a == b : a < b) ? 1 : 0;
  }
}

}  // namespace

struct Dim::Operands {
  Dim left, right;
};

Dim Dim::symbol(int64_t index) {
  Dim dim(index);
  dim.kind_ = Kind::symbol;
  return dim;
}

Dim Dim::counted(int64_t output, const Dim& typical, const Dim& bound) {
  Dim dim(output);
  dim.kind_ = Kind::counted;
  dim.operands_ = std::make_shared<Operands>(Operands{typical, bound});
  return dim;
}

Dim Dim::combine(Kind kind, const Dim& left, const Dim& right) {
  if (left.known() && right.known()) return apply(kind, left.number_, right.number_);
  Dim dim(0);
  dim.kind_ = kind;
  dim.operands_ = std::make_shared<Operands>(Operands{left, right});
  return dim;
}

const Dim& Dim::left() const { return operands_->left; }
const Dim& Dim::right() const { return operands_->right; }

int64_t Dim::evaluate(const std::function<int64_t(int64_t)>& count_of) const {
  require(kind_ != Kind::symbol, "a dimension is a symbol, expected a number");
  if (kind_ == Kind::number) return number_;
  if (kind_ != Kind::counted) return apply(kind_, left().evaluate(count_of), right().evaluate(count_of));
  const int64_t bound = right().evaluate(count_of);
  const int64_t count = count_of ? count_of(number_) : bound;
  require(count >= 0 && count <= bound, "output {} counts {}, expected 0 to its bound of {}", number_, count, bound);
  return count;
}

Dim product(const Dims& dims) { return std::ranges::fold_left(dims, Dim(1), std::multiplies{}); }

std::string to_string(const Dims& dims) {
  std::vector<std::string> texts;
  for (const Dim& dim : dims) texts.push_back(dim.known() ? std::to_string(dim.number()) : "?");
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

}  // namespace ttfuse::ops
