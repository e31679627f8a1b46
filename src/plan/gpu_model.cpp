#include "plan/gpu_model.hpp"

#include "plan/gpu_costs.hpp"
#include "tt/cut.hpp"

namespace ttfuse {
namespace {

using PackFormat = PackLayout::Format;

/// Kernels index a half's entries with 32 bits.
constexpr int64_t kMaxHalfEntries = int64_t{1} << 30;

/// No plan on the pack can be faster: it does at least this arithmetic, at the tensor cores' peak.
double least_us(const GpuCase& c, const PackLayout& pack) {
  const Factoring& f = c.factors;
  if (pack.format != PackFormat::terms && pack.format != PackFormat::fragments) return 0;
  const double work = static_cast<double>(c.problem.tokens * f.terms) *
                      static_cast<double>(pack.padded_m * pack.padded_j) *
                      static_cast<double>(pack.padded_k + pack.padded_n);
  return std::min(c.fit.decode_launch_us, c.fit.kron_launch_us) +
         c.us(work / (pack.codes ? 4096 : 2048) / c.gpu.sm_count);
}

Compute compute_of(const PackLayout& pack, Format format) {
  const bool codes_second = coded_bytes(format, pack.padded_k, pack.padded_j).second == 1;
  return {format, codes_second ? std::optional(format) : std::nullopt};
}

/// Visits the pack with an 8-bit copy, if the problem asks for one and a kernel can run it.
void offer_codes(GpuCase c, int64_t padded_j, const Visitor<PackLayout>& visit) {
  const Factoring& f = c.factors;
  const std::optional<Format> format = c.problem.compute;
  if (!format || format == Format::nvfp4 || !c.uses_wgmma() || c.has_device_ranks() || f.first == Side::left) return;
  PackLayout pack{PackFormat::terms, f, c.problem.rank, round_up(f.m, kBrickRows), round_up(f.k, kCodedDepth), padded_j,
                  round_up(f.n, 16), 0, format};
  if (std::max(pack.padded_m * pack.padded_k, pack.padded_n * padded_j) > kMaxHalfEntries) return;
  // Longer sums would drift in FP8, whose tensor cores keep only some 14 bits of them, and in the end overflow in INT8.
  constexpr int64_t kLongestSum = 16384;
  if (std::max(pack.padded_k, f.terms * padded_j) > kLongestSum) return;
  c.compute = compute_of(pack, *format);
  pack.bytes = CodePlacement(pack, *format, c.problem.dtype).total;
  const auto divides_j = [&](Tile tile) { return padded_j % tile.j == 0; };
  if (pack.bytes <= INT32_MAX && std::ranges::any_of(kron_tiles(c), divides_j)) visit(pack);
}

}  // namespace

double GpuCase::merge_work(Side side) const {
  double work = 1;
  for (const CoreShape& core : cores_of(side)) {
    work += static_cast<double>(core.sliced(problem.rank).rank_left * core.sliced(problem.rank).rank_right);
  }
  return work;
}

void GpuModel::for_each_pack(const Problem& problem, const Factoring& f, Visitor<PackLayout> visit) const {
  const auto offer = [&](PackFormat format, int64_t m, int64_t k, int64_t j, int64_t n) {
    if (std::max(m * k, n * j) > kMaxHalfEntries) return;
    PackLayout pack{format, f, problem.rank, m, k, j, n, 0};
    pack.bytes = pack_bytes(pack, problem.dtype);
    // The kron and decode kernels have 32-bit offsets.
    if ((format == PackFormat::terms || format == PackFormat::fragments) && pack.bytes > INT32_MAX) return;
    visit(pack);
  };
  // A tile's j must divide the padded j. Wider tiles are worth some zeros, but not half as much work again.
  const int64_t least_j = round_up(f.j, 16);
  for (int64_t j = least_j; j < least_j + 64 && 2 * j < 3 * least_j; j += 16) {
    const auto is_next_multiple = [&](int tile_j) { return j == round_up(f.j, tile_j); };
    if (f.first == Side::right && (is_next_multiple(16) || is_next_multiple(32))) {
      offer(PackFormat::fragments, round_up(f.m, kDecodeRows), round_up<int64_t>(f.k, 64 / size_of(problem.dtype)), j,
            round_up(f.n, 16));
    }
    // Only 16-bit values can be transposed on their way to the tensor cores.
    if ((f.first == Side::right || problem.dtype != DType::f32) &&
        std::ranges::any_of(std::array{16, 32, 48, 64, 80}, is_next_multiple)) {
      offer(PackFormat::terms, round_up(f.m, kBrickRows), round_up(f.k, 16), j, round_up(f.n, 16));
      offer_codes({gpu_, fit_, problem, f}, j, visit);
    }
  }
  if (f.m == 1 && f.j == 1) offer(PackFormat::lowrank, 1, round_up(f.k, kPanel), 1, round_up(f.n, kPanel));
  if (f.m == 1 && f.j == 1 && gpu_.has_library_gemm) offer(PackFormat::lowrank_rows, 1, round_up(f.k, 8), 1, f.n);
  if (f.first == Side::left && gpu_.has_library_gemm) offer(PackFormat::plain, f.m, f.k, f.j, f.n);
}

void GpuModel::for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                                    Visitor<Plan> visit) const {
  const GpuCase c{gpu_, fit_, problem, factors};
  if (least_us(c, pack) > problem.ceiling_us) return;
  if (pack.format == PackFormat::terms) {
    for_each_kron_plan(c, pack, visit);
    if (pack.codes) for_each_kron_plan({gpu_, fit_, problem, factors, compute_of(pack, *pack.codes)}, pack, visit);
  } else if (pack.format == PackFormat::fragments) {
    for_each_decode_plan(c, pack, visit);
  } else if (pack.format == PackFormat::lowrank) {
    for_each_lowrank_plan(c, visit);
  } else if (pack.format == PackFormat::plain) {
    for_each_rebuild_plan(c, visit);
  } else if (!c.has_device_ranks()) {
    visit(two_gemms_plan(c));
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
  // A thread waits for each batch of 16 values of a bond. A small last core leaves some of a block's threads idle.
  double most_batches = 0;
  double work = 0;
  for (const Side side : {Side::left, Side::right}) {
    const std::span cores = c.cores_of(side);
    if (cores.empty()) continue;
    double batches = 0;
    for (const CoreShape& core : cores.subspan(1))
      batches += real(ceil_div(std::min(core.rank_left, problem.rank), 16));
    const CoreShape& last = side == Side::left ? cores.back() : cores.front();
    const int64_t width = std::max({f.terms, int64_t{8}, 256 / (last.out_mode * last.in_mode)});
    most_batches = std::max(most_batches, batches);
    work += real(side == f.first ? f.m * f.k : f.n * f.j) * real(width) * (1 + batches);
  }
  const double one_pass =
      fit_.pack_launch_us + most_batches * fit_.pack_batch_us + c.us(work * fit_.pack_value / gpu_.sm_count);
  // Two more kernels, in which an SM takes a whole term at about a value a cycle.
  const double term_values = real(pack.padded_m * pack.padded_k + pack.padded_n * pack.padded_j);
  const double codes_us =
      pack.codes ? 2 * fit_.pack_launch_us + c.us(term_values * real(ceil_div(f.terms, gpu_.sm_count))) : 0;
  return codes_us + (problem.dtype == DType::f16 ? 2 * one_pass + fit_.pack_launch_us : one_pass);
}

}  // namespace ttfuse
