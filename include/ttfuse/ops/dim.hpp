#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ttfuse::ops {

/// A dimension: a number, or a formula over sizes that are not known yet. Arithmetic on numbers gives numbers, and
/// throws on overflow or a division by zero.
class Dim {
 public:
  enum class Kind { number, symbol, counted, sum, difference, product, floor_div, ceil_div, min, max, equal, less };

  Dim(int64_t number) : number_(number) {}  // NOLINT(google-explicit-constructor): formulas mix in plain numbers.
  /// A size that only the host knows, under an index of the host's choosing.
  static Dim symbol(int64_t index);
  /// A size that depends on the data. A run writes it to `output`, which has no dimensions and holds an integer.
  static Dim counted(int64_t output, const Dim& typical, const Dim& bound);
  /// `kind` is sum or a later one.
  static Dim combine(Kind kind, const Dim& left, const Dim& right);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] std::optional<int64_t> known() const {
    return kind_ == Kind::number ? std::optional(number_) : std::nullopt;
  }
  /// A number's value, a symbol's index or a counted size's output.
  [[nodiscard]] int64_t number() const { return number_; }
  /// The operands. Those of a counted size are its typical value and its bound.
  [[nodiscard]] const Dim& left() const;
  [[nodiscard]] const Dim& right() const;

  /// The value of a formula without symbols. With no `count_of`, a counted size stands at its bound.
  [[nodiscard]] int64_t evaluate(const std::function<int64_t(int64_t output)>& count_of = {}) const;

 private:
  struct Operands;
  Kind kind_ = Kind::number;
  int64_t number_;
  std::shared_ptr<const Operands> operands_;
};

using Dims = std::vector<Dim>;

inline Dim operator+(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::sum, a, b); }
inline Dim operator-(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::difference, a, b); }
inline Dim operator*(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::product, a, b); }
inline Dim floor_div(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::floor_div, a, b); }
inline Dim ceil_div(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::ceil_div, a, b); }
inline Dim min(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::min, a, b); }
inline Dim max(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::max, a, b); }
/// These two are 1 or 0.
inline Dim equal(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::equal, a, b); }
inline Dim less(const Dim& a, const Dim& b) { return Dim::combine(Dim::Kind::less, a, b); }

/// False only if `condition` is known to be 0. A shape function sees numbers before every run, so a check that has to
/// pass on symbols is made then.
inline bool may_hold(const Dim& condition) { return condition.known() != 0; }

Dim product(const Dims& dims);

/// Such as "[?, 3, 8]".
std::string to_string(const Dims& dims);

}  // namespace ttfuse::ops
