// Seeded inputs and dense references, written from the definitions.
#pragma once

#include <gtest/gtest.h>

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/linalg/random.hpp"
#include "kernpress/passes/local_rows.hpp"

namespace kernpress::test {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// What a short sum of kernel values may be off by, relative to the largest.
inline double rounding(Precision precision) {
  return precision == Precision::float32 ? 100 * std::numeric_limits<float>::epsilon()
                                         : 1000 * kEpsilon;
}

// Uniform on (−1, 1].
inline Matrix random_matrix(Index rows, Index cols, std::uint64_t seed) {
  Matrix a(rows, cols);
  for (Index i = 0; i < a.size(); ++i) a.data()[i] = 2 * random_unit(seed, i) - 1;
  return a;
}

// Symmetric and diagonally dominant.
inline Matrix positive_definite(Index size, std::uint64_t seed) {
  Matrix a = random_matrix(size, size, seed);
  for (Index j = 0; j < size; ++j) {
    for (Index i = 0; i < j; ++i) a(i, j) = a(j, i);
    a(j, j) = size + j;
  }
  return a;
}

inline Matrix transposed(const Matrix& a) { return a.transpose(); }

inline Matrix times(const Matrix& a, const Matrix& b) {
  Matrix c = Matrix::Zero(a.rows(), b.cols());
  for (Index j = 0; j < b.cols(); ++j) {
    for (Index l = 0; l < a.cols(); ++l) c.col(j) += b(l, j) * a.col(l);
  }
  return c;
}

inline Matrix dense_solve(const Matrix& a, Matrix b) {
  const Eigen::LDLT<Matrix> factor(a);
  for (Index j = 0; j < b.cols(); ++j) b.col(j) = Vector(factor.solve(Vector(b.col(j))));
  return b;
}

inline Matrix lower(Matrix a) {
  for (Index j = 1; j < a.cols(); ++j) a.col(j).head(std::min(j, a.rows())).setZero();
  return a;
}

inline Matrix unit_lower(Matrix a) {
  for (Index j = 0; j < a.cols(); ++j) a(j, j) = 1;
  return lower(a);
}

// The largest error, relative to the largest expected entry.
inline double error(const Matrix& actual, const Matrix& expected) {
  if (actual.rows() != expected.rows() || actual.cols() != expected.cols()) return INFINITY;
  double worst = 0, largest = 0;
  for (Index i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(actual.data()[i])) return INFINITY;
    worst = std::max(worst, std::abs(actual.data()[i] - expected.data()[i]));
    largest = std::max(largest, std::abs(expected.data()[i]));
  }
  return worst == 0 ? 0 : worst / largest;
}

// x and z have one entry per gamma.
inline double kernel_value(const Kernel& kernel, const double* x, const double* z) {
  long double squares = 0, absolute = 0, t = 0, xx = 0, zz = 0;
  for (Index j = 0; j < kernel.gamma.size(); ++j) {
    const long double gamma = kernel.gamma[j];
    squares += gamma * (x[j] - z[j]) * (x[j] - z[j]);
    absolute += gamma * std::abs(x[j] - z[j]);
    t += gamma * x[j] * z[j];
    xx += gamma * x[j] * x[j];
    zz += gamma * z[j] * z[j];
  }
  const std::string& name = kernel.name;
  const double r = std::sqrt(squares), r3 = std::sqrt(3) * r, r5 = std::sqrt(5) * r;
  if (name == "rbf") return std::exp(-r * r);
  if (name == "matern12") return std::exp(-r);
  if (name == "matern32") return (1 + r3) * std::exp(-r3);
  if (name == "matern52") return (1 + r5 + r5 * r5 / 3) * std::exp(-r5);
  if (name == "laplacian") return std::exp(-absolute);
  if (name == "tanimoto") {
    long double sum_min = 0, sum_max = 0;
    for (Index j = 0; j < kernel.gamma.size(); ++j) {
      for (double side : {1, -1}) {
        const double a = std::max(side * x[j], 0.0), b = std::max(side * z[j], 0.0);
        sum_min += kernel.gamma[j] * std::min(a, b);
        sum_max += kernel.gamma[j] * std::max(a, b);
      }
    }
    return sum_max > 0 ? sum_min / sum_max : 1;
  }
  if (name == "linear") return t;
  if (name == "polynomial") return std::pow(t + kernel.shape.coef0, kernel.shape.degree);

  long double in_ball = t / std::sqrt(std::max(xx, 1.0L) * std::max(zz, 1.0L));
  if (name == "multinomial") {
    double sum = 0;
    for (int i = 0; i <= kernel.shape.degree; ++i) sum += std::pow(in_ball, i);
    return sum;
  }
  if (name == "composed") {
    for (int i = 0; i < kernel.shape.depth; ++i) in_ball = 1 / (2 - in_ball);
    return in_ball;
  }

  const long double norms = std::sqrt(xx * zz), pi = std::acos(-1.0L);
  if (norms == 0) return 0;
  // The angle from two chords, since arccos loses half its digits near ±1.
  long double apart = 0, together = 0;
  for (Index j = 0; j < kernel.gamma.size(); ++j) {
    const long double u = x[j] / std::sqrt(xx), v = z[j] / std::sqrt(zz);
    apart += kernel.gamma[j] * (u - v) * (u - v);
    together += kernel.gamma[j] * (u + v) * (u + v);
  }
  long double angle = 2 * std::atan2(std::sqrt(apart), std::sqrt(together));
  long double cosine = t / norms, tangent = cosine;
  for (int i = 0; i < kernel.shape.depth; ++i) {
    const long double derivative = 1 - angle / pi;
    cosine = std::cos(angle) * derivative + std::sin(angle) / pi;
    tangent = cosine + tangent * derivative;
    angle = std::acos(std::min(cosine, 1.0L));
  }
  if (name == "arccos") return norms * cosine;
  if (name == "ntk") return norms * tangent;
  throw std::invalid_argument("no reference for the kernel " + name);
}

inline Matrix dense_kernel(const Kernel& kernel, const RowMatrix<double>& x,
                           const RowMatrix<double>& z) {
  Matrix values(x.rows(), z.rows());
  for (Index i = 0; i < x.rows(); ++i) {
    for (Index j = 0; j < z.rows(); ++j) values(i, j) = kernel_value(kernel, &x(i, 0), &z(j, 0));
  }
  return values;
}

// Noisy targets with an offset, and uneven positive weights.
struct Problem {
  Problem(Index n, Index k)
      : x(random_matrix(n, 3, 1)), y(random_matrix(n, k, 2)), weights(random_matrix(n, 1, 3)) {
    for (Index i = 0; i < n; ++i) {
      weights[i] += 1.5;
      for (Index j = 0; j < k; ++j) y(i, j) = 2 + std::sin(3 * x(i, j % 3)) + 0.1 * y(i, j);
    }
  }

  Table table() const {
    return {std::make_shared<DenseSource>(x, kernel), y.data(), y.cols(), weights.data()};
  }
  LocalRows rows() const { return LocalRows(table()); }
  Landmarks first(Index s) const { return rows().gather(all_rows(s)); }

  // [C 1]
  Matrix design(const Landmarks& landmarks) const {
    Matrix a = Matrix::Ones(x.rows(), landmarks.size() + 1);
    a.leftCols(landmarks.size()) = dense_kernel(kernel, x, landmarks.points);
    return a;
  }

  // aᵀΩb
  Matrix inner(const Matrix& a, Matrix b) const {
    for (Index i = 0; i < b.rows(); ++i) b.row(i) *= weights[i];
    return times(transposed(a), b);
  }

  Kernel kernel{"matern32", Vector::Constant(3, 2.0)};
  RowMatrix<double> x, y;
  Vector weights;
};

}  // namespace kernpress::test
