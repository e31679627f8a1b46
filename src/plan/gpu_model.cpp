#include "plan/gpu_model.hpp"

#include "plan/gpu_costs.hpp"
#include "tt/cut.hpp"

namespace ttfuse {
namespace {

using Format = PackLayout::Format;

/// Kernels index a half's entries with 32 bits.
constexpr int64_t kMaxHalfEntries = int64_t{1} << 30;

/// No plan on the pack can be faster: it does at least this arithmetic, at the tensor cores' peak.
double least_us(const GpuCase& c, const PackLayout& pack) {
  const Factoring& f = c.factors;
  if (pack.format != Format::terms && pack.format != Format::fragments) return 0;
  const double work = static_cast<double>(c.problem.tokens * f.terms) *
                      static_cast<double>(pack.padded_m * pack.padded_j) *
                      static_cast<double>(pack.padded_k + pack.padded_n);
  return std::min(c.fit.decode_launch_us, c.fit.kron_launch_us) + c.us(work / 2048 / c.gpu.sm_count);
}

}  // namespace

double GpuCase::merge_work(Side side) const {
  const std::span cores(problem.shape.cores());
  double work = 1;
  for (const CoreShape& core : side == Side::left ? cores.first(factors.cut) : cores.subspan(factors.cut)) {
    work += static_cast<double>(core.sliced(problem.rank).rank_left * core.sliced(problem.rank).rank_right);
  }
  return work;
}

void GpuModel::for_each_pack(const Problem& problem, const Factoring& f, Visitor<PackLayout> visit) const {
  const auto offer = [&](Format format, int64_t m, int64_t k, int64_t j, int64_t n) {
    if (std::max(m * k, n * j) > kMaxHalfEntries) return;
    PackLayout pack{format, f, problem.rank, m, k, j, n, 0};
    pack.bytes = pack_header_bytes(problem.dtype) + placement_of(pack).elements * size_of(problem.dtype) +
                 pack_trailer_bytes(problem.dtype, f.terms);
    // The kron and decode kernels have 32-bit offsets.
    if ((format == Format::terms || format == Format::fragments) && pack.bytes > INT32_MAX) return;
    visit(pack);
  };
  // A tile's j must divide the padded j. Wider tiles are worth some zeros, but not half as much work again.
  const int64_t least_j = round_up(f.j, 16);
  for (int64_t j = least_j; j < least_j + 64 && 2 * j < 3 * least_j; j += 16) {
    const auto is_next_multiple = [&](int tile_j) { return j == round_up(f.j, tile_j); };
    if (f.first == Side::right && (is_next_multiple(16) || is_next_multiple(32))) {
      offer(Format::fragments, round_up(f.m, kDecodeRows), round_up<int64_t>(f.k, 64 / size_of(problem.dtype)), j,
            round_up(f.n, 16));
    }
    // Only 16-bit values can be transposed on their way to the tensor cores.
    if ((f.first == Side::right || problem.dtype != DType::f32) &&
        std::ranges::any_of(std::array{16, 32, 48, 64}, is_next_multiple)) {
      offer(Format::terms, round_up(f.m, kBrickRows), round_up(f.k, 16), j, round_up(f.n, 16));
    }
  }
  if (f.m == 1 && f.j == 1) offer(Format::lowrank, 1, round_up(f.k, kPanel), 1, round_up(f.n, kPanel));
  if (f.m == 1 && f.j == 1 && gpu_.has_library_gemm) offer(Format::lowrank_rows, 1, round_up(f.k, 8), 1, f.n);
  if (f.first == Side::left && gpu_.has_library_gemm) offer(Format::plain, f.m, f.k, f.j, f.n);
}

void GpuModel::for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                                    Visitor<Plan> visit) const {
  const GpuCase c{gpu_, fit_, problem, factors};
  if (least_us(c, pack) > problem.ceiling_us) return;
  if (pack.format == Format::terms) {
    for_each_kron_plan(c, pack, visit);
  } else if (pack.format == Format::fragments) {
    for_each_decode_plan(c, pack, visit);
  } else if (pack.format == Format::lowrank) {
    for_each_lowrank_plan(c, visit);
  } else if (!c.has_device_ranks()) {
    visit(pack.format == Format::plain ? rebuild_plan(c) : two_gemms_plan(c));
  }
}

void GpuModel::for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const {
  const GpuCase c{gpu_, fit_, problem, factors};
  if (problem.shape.cores().size() == 1 && problem.has_plain_cores && factors.first == Side::right &&
      gpu_.has_library_gemm) {
    for_each_one_gemm_plan(c, visit);
  }
  if (factors.first == Side::right) for_each_chain_plan(c, visit);
}

double GpuModel::pack_us(const Problem& problem, const PackLayout& pack) const {
  const GpuCase c{gpu_, fit_, problem, pack.factors};
  const Factoring& f = pack.factors;
  const double work = static_cast<double>(f.m * f.k) * c.merge_work(f.first) +
                      static_cast<double>(f.n * f.j) * c.merge_work(opposite(f.first));
  const double cycles = work / fit_.merge_rate + fit_.merge_write * static_cast<double>(placement_of(pack).elements);
  const auto steps = static_cast<double>(std::max<int64_t>(f.cut, std::ssize(problem.shape.cores()) - f.cut));
  const double one_pass = fit_.merge_launch_us + steps * fit_.merge_step_us + c.us(cycles / gpu_.sm_count);
  return problem.dtype == DType::f16 ? 2 * one_pass + fit_.merge_launch_us : one_pass;
}

}  // namespace ttfuse
