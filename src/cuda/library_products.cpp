#include "cuda/library_products.hpp"

#include <vector>

#include "cuda/kernels.hpp"
#include "plan/gpu_workspace.hpp"

namespace ttfuse::cuda {
namespace {

/// Below this many multiply-adds, a launch of its own costs more than the library saves.
constexpr double kLeastWork = 1 << 24;
/// A product that comes with scratch has a long depth, at which our own kernel is slow.
constexpr double kLeastDeepWork = 1 << 20;

/// The pitch of a matrix that is stored row by row, and otherwise 0.
int64_t row_pitch(const MatrixView& matrix) {
  const Index::Digit row = matrix.rows.fastest();
  const Index::Digit column = matrix.columns.fastest();
  if (matrix.data == nullptr || row.count != matrix.rows.count() || column.count != matrix.columns.count()) return 0;
  if (column.count > 1 && column.stride != 1) return 0;
  return row.count == 1 ? column.count : row.stride >= column.count ? row.stride : 0;
}

std::optional<Gemm> as_gemm(const Product& given) {
  const Product p = row_pitch(given.c) > 0 ? given : given.transposed();
  const MatrixView b = p.b.transposed();
  const Gemm gemm{.dtype = p.a.dtype,
                  .rows = p.c.rows.count(),
                  .columns = p.c.columns.count(),
                  .depth = p.depth(),
                  .a = p.a.data,
                  .a_pitch = row_pitch(row_pitch(p.a) > 0 ? p.a : p.a.transposed()),
                  .b = b.data,
                  .b_pitch = row_pitch(row_pitch(b) > 0 ? b : p.b),
                  .c = const_cast<void*>(p.c.data),
                  .c_pitch = row_pitch(p.c),
                  .addend = p.accumulate ? p.c.data : nullptr,
                  .is_a_transposed = row_pitch(p.a) == 0,
                  .is_b_transposed = row_pitch(b) == 0,
                  .is_c_float = p.c.dtype == DType::f32};
  const double work = static_cast<double>(gemm.rows * gemm.columns) * static_cast<double>(gemm.depth);
  const bool types_agree = b.dtype == gemm.dtype && (gemm.is_c_float || p.c.dtype == gemm.dtype);
  if (work < (p.scratch.empty() ? kLeastWork : kLeastDeepWork) || !types_agree || gemm.a_pitch == 0 ||
      gemm.b_pitch == 0 || gemm.c_pitch == 0)
    return {};
  return gemm;
}

}  // namespace

void run_products(const LibraryGemm& library, std::span<const Product> products, Stream stream) {
  std::vector<Product> others;
  for (const Product& product : products) {
    if (const std::optional<Gemm> gemm = as_gemm(product); gemm && library.is_available()) {
      const size_t bytes = std::max(product.scratch.size(), kLibraryAlignment) - kLibraryAlignment;
      library.run(*gemm, {library_aligned(product.scratch.data()), bytes}, stream);
    } else {
      others.push_back(product);
    }
  }
  launch_multiply(others, stream);
}

}  // namespace ttfuse::cuda
