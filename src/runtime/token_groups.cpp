#include "runtime/token_groups.hpp"

#include <cstring>
#include <utility>

#include "plan/backend.hpp"

namespace ttfuse {
namespace {

/// Enough rows for the kernels' full speed, and few enough to stay in cache between the copy and the run.
constexpr int64_t kGatheredRows = 48;

class TokenGroups {
 public:
  TokenGroups(const LayerSpec& spec, DType dtype, const Call& call, const std::function<void(const Call&)>& run)
      : spec_(spec),
        call_(call),
        run_(run),
        element_(size_of(dtype)),
        x_bytes_(spec.shape.in_features() * element_),
        y_bytes_(spec.shape.out_features() * element_) {}

  void run_neighbours() const {
    for (int64_t begin = 0, end = 0; begin < call_.tokens; begin = end) {
      while (end < call_.tokens && rank_of(end) == rank_of(begin)) ++end;
      run_at(rank_of(begin), rows_of(call_, begin, end - begin, element_, spec_.shape.out_features()));
    }
  }

  void run_gathered() const {
    std::array<int64_t, kGatheredRows> rows{};
    for (int64_t rank = 0, next = 0; rank != kFullRank; rank = next) {
      next = kFullRank;
      size_t count = 0;
      for (int64_t token = 0; token < call_.tokens; ++token) {
        const int64_t own = rank_of(token);
        if (own > rank) next = std::min(next, own);
        if (own == rank) rows[count++] = token;
        if (count == rows.size()) run_rows(rank, std::span(rows).first(std::exchange(count, 0)));
      }
      if (count > 0) run_rows(rank, std::span(rows).first(count));
    }
  }

 private:
  /// 0 if it is not allowed.
  [[nodiscard]] int64_t rank_of(int64_t token) const {
    const int64_t rank = call_.device_ranks[call_.rank_source == RankSource::per_token ? token : 0];
    return spec_.shape.allows(rank, spec_.ranks) ? std::min(rank, spec_.shape.full_rank()) : 0;
  }

  void run_at(int64_t rank, Call part) const {
    if (rank == 0) {
      std::memset(part.y, 0xff, part.tokens * y_bytes_);  // NaN in every type.
      return;
    }
    part.rank = rank;
    part.rank_source = RankSource::host;
    part.device_ranks = nullptr;
    run_(part);
  }

  void run_rows(int64_t rank, std::span<const int64_t> rows) const {
    auto* x = static_cast<std::byte*>(call_.workspace);
    std::byte* y = x + rows.size() * x_bytes_;
    const auto row = [&](size_t i) { return rows_of(call_, rows[i], 1, element_, spec_.shape.out_features()); };
    for (size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(x + i * x_bytes_, row(i).x, x_bytes_);
      if (call_.residual != nullptr) std::memcpy(y + i * y_bytes_, row(i).residual, y_bytes_);
    }
    run_at(rank, {.x = x,
                  .y = y,
                  .tokens = std::ssize(rows),
                  .activation = call_.activation,
                  .residual = call_.residual != nullptr ? y : nullptr,
                  .threads = call_.threads});
    for (size_t i = 0; i < rows.size(); ++i) std::memcpy(row(i).y, y + i * y_bytes_, y_bytes_);
  }

  const LayerSpec& spec_;
  const Call& call_;
  const std::function<void(const Call&)>& run_;
  size_t element_, x_bytes_, y_bytes_;
};

}  // namespace

size_t gathering_bytes(const Shape& shape, DType dtype, int64_t tokens) {
  return std::min(tokens, kGatheredRows) * (shape.in_features() + shape.out_features()) * size_of(dtype);
}

void run_token_groups(const LayerSpec& spec, DType dtype, const Call& call,
                      const std::function<void(const Call&)>& run) {
  const TokenGroups groups(spec, dtype, call, run);
  if (call.workspace_bytes > 0) {
    groups.run_gathered();
  } else {
    groups.run_neighbours();
  }
}

}  // namespace ttfuse
