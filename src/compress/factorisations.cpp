// The only file that instantiates Eigen's solvers, which are slow to compile.
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <random>

#include "compress/matrix.hpp"

namespace ttfuse::compress {
namespace {

/// Multiplies by the inverse of the Gram matrix's Cholesky factor, which is all GEMMs but squares the condition number.
/// Returns that number's reciprocal, or 0, with nothing done, where the method is not safe.
float orthonormalise_by_gram(Matrix& tall) {
  constexpr float kLeastSafe = 1e-5F;
  Eigen::MatrixXf overlaps = gram(tall.transpose());
  if (overlaps.diagonal().minCoeff() < 1e-30F) return 0;
  const Eigen::VectorXf scales = overlaps.diagonal().cwiseSqrt().cwiseInverse();
  overlaps = scales.asDiagonal() * overlaps * scales.asDiagonal();
  const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> factor(overlaps);
  const float conditioning = factor.info() == Eigen::Success ? factor.rcond() : 0;
  if (conditioning < kLeastSafe) return 0;
  tall = product(tall, solve_lower(overlaps, scales.asDiagonal()).transpose());
  return conditioning;
}

}  // namespace

Eigenpairs eigenpairs(const Matrix& symmetric, int64_t vectors) {
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(
      symmetric.cast<double>(), vectors > 0 ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  const Eigen::VectorXd values = solver.eigenvalues().reverse().cwiseMax(0);
  Eigenpairs pairs{{values.begin(), values.end()}, {}};
  if (vectors > 0) pairs.vectors = solver.eigenvectors().rightCols(vectors).rowwise().reverse().cast<float>();
  return pairs;
}

std::optional<Matrix> cholesky(Matrix symmetric) {
  // Read by columns, the lower triangle is the upper one.
  Eigen::Map<Eigen::MatrixXf> by_columns(symmetric.data(), symmetric.rows(), symmetric.rows());
  if (Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>, Eigen::Upper>(by_columns).info() != Eigen::Success) return {};
  symmetric.triangularView<Eigen::StrictlyUpper>().setZero();
  return symmetric;
}

Matrix solve_lower(const Matrix& lower, Matrix right) {
  lower.triangularView<Eigen::Lower>().solveInPlace(right);
  return right;
}

Matrix orthonormal(Matrix tall) {
  constexpr float kAccurate = 0.1F;
  const float conditioning = orthonormalise_by_gram(tall);
  if (conditioning > kAccurate || (conditioning > 0 && orthonormalise_by_gram(tall) > 0)) return tall;
  const Eigen::HouseholderQR<Eigen::MatrixXf> reflections(tall);
  tall.resize(0, 0);
  Eigen::MatrixXf basis = Eigen::MatrixXf::Identity(reflections.rows(), reflections.cols());
  basis.applyOnTheLeft(reflections.householderQ());
  return basis;
}

Matrix random_matrix(int64_t rows, int64_t columns) {
  std::mt19937 bits;  // NOLINT(cert-msc51-cpp)
  Matrix values(rows, columns);
  std::generate_n(values.data(), values.size(), [&] { return static_cast<float>(bits()) * 0x1p-31F - 1; });
  return values;
}

}  // namespace ttfuse::compress
