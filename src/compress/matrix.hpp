// Dense algebra in FP32. Eigen is compiled for the baseline instruction set, so large products do not go through it.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <vector>

namespace ttfuse::compress {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Ref<const Matrix>;

/// The same values with another number of rows.
inline Eigen::Map<const Matrix> with_rows(const Matrix& matrix, int64_t rows) {
  return {matrix.data(), rows, matrix.size() / rows};
}

/// The sum of squares.
inline double energy_of(const View& matrix) { return matrix.cast<double>().squaredNorm(); }

/// A borrowed factor of a product: a matrix, a block of one, or the transpose of either.
struct Operand {
  template <class Dense>
  Operand(const Dense& dense)  // NOLINT(google-explicit-constructor)
      : data(dense.data()),
        rows(dense.rows()),
        columns(dense.cols()),
        row_stride(dense.rowStride()),
        column_stride(dense.colStride()) {}

  const float* data;
  int64_t rows, columns, row_stride, column_stride;
};

/// On the CPU backend's kernel. The bits do not depend on the number of threads.
Matrix product(const Operand& a, const Operand& b);
/// a a^T. Only its lower triangle is certain to be filled.
Matrix gram(const Operand& a);

struct Eigenpairs {
  std::vector<double> values;  ///< Descending, and not negative.
  Matrix vectors;              ///< The leading ones, as columns.
};

// Each of these reads the lower triangle of a symmetric matrix.
Eigenpairs eigenpairs(const Matrix& symmetric, int64_t vectors);
/// L with L L^T = symmetric, if that is positive definite.
std::optional<Matrix> cholesky(Matrix symmetric);

/// L^-1 right.
Matrix solve_lower(const Matrix& lower, Matrix right);

/// As many orthonormal columns as `tall` has, which span those. Its rank may be lower.
Matrix orthonormal(Matrix tall);

/// Values from -1 to 1, the same on every run.
Matrix random_matrix(int64_t rows, int64_t columns);

}  // namespace ttfuse::compress
