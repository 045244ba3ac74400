// The O(n) half of the seam between the algorithms and a back end.
//
// C (n×s) is the kernel between rows and landmarks, W (s×s) that among the landmarks, and Ω the
// diagonal of the rows' weights. Coefficients are (s+1)×k, with the intercept last.
#pragma once

#include "kernpress/kernels/kernel.hpp"
#include "kernpress/kernels/tiles.hpp"
#include "kernpress/linalg/algebra.hpp"

namespace kernpress {

// How to form F from √Ω·C.
struct Sketch {
  // Rows are added, with random signs, into this many buckets. With n or more, none are added.
  Index buckets;
  std::uint64_t seed;
  Precision precision;
  // If not null, a factor RRᵀ of W: F is multiplied by R⁻ᵀ.
  Square whitener;
};

// With 1 and y sketched like the columns of C:
struct NormalMatrix {
  Square matrix;  // FᵀF, in its lower triangle at least
  Matrix border;  // [F 1]ᵀ[1 y], (s+1)×(1+k)
  // If whitened and not sketched: the largest k(x, x) − ‖R⁻¹c‖² of any row.
  double largest_unexplained = 0;
};

// With u = [C 1]·coefficients − y:
struct NormalProduct {
  Matrix product;  // [C 1]ᵀΩu
  Vector squares;  // uᵀΩu, per column
  Vector roots;    // Σ w·√|u|, per column
};

// The entry_cost() of about a hundred dense columns.
constexpr double kWideCost = 112;
// That of rows such as images, whose kernel values outweigh everything else in a pass.
constexpr double kVeryWideCost = 256;

class Rows {
 public:
  virtual ~Rows() = default;

  virtual Index size() const = 0;
  virtual Index outputs() const = 0;
  // The cost of one kernel value, in multiply-adds.
  virtual double entry_cost() const = 0;

  virtual std::unique_ptr<Rows> subset(const Indices& rows) const = 0;
  // These rows, for many sums over s landmarks that never change, keeping what kernel values are
  // worth keeping in at most `bytes`. Null if none are. `bytes` changes no result. If
  // `is_compact`, float32 values are rounded to 16 bits.
  virtual std::unique_ptr<Rows> with_cache(Index /*s*/, Index /*bytes*/,
                                           bool /*is_compact*/) const {
    return nullptr;
  }
  virtual Landmarks gather(const Indices& rows) const = 0;
  // Hashes of these rows' content, equal for equal rows.
  virtual std::vector<std::uint64_t> fingerprints(const Indices& rows) const = 0;

  // One value or row per row.
  virtual Vector weights() const = 0;
  virtual Matrix targets() const = 0;
  virtual Vector diagonal() const = 0;
  virtual Matrix predict(const Landmarks& landmarks, const Matrix& coefficients,
                         Precision precision) const = 0;
  // Kv, for the kernel matrix K of these rows among themselves.
  virtual Matrix gram_product(const Matrix& v, Precision precision) const {
    Matrix coefficients = Matrix::Zero(size() + 1, v.cols());
    coefficients.topRows(size()) = v;
    return predict(gather(all_rows(size())), coefficients, precision);
  }
  // ‖R⁻¹c‖² for each row c of C, given a factor RRᵀ.
  virtual Vector whitened_norms(const Landmarks& landmarks, const Square& factor) const = 0;

  // Sums over the rows. The first gives Σw, and Σw·y² for each output.
  virtual std::pair<double, Vector> totals() const = 0;
  virtual NormalMatrix normal_matrix(const Landmarks& landmarks, const Sketch& sketch) const = 0;
  // Column j of the coefficients goes with column outputs[j] of y. Without outputs, y is zero.
  virtual NormalProduct normal_product(const Landmarks& landmarks, const Matrix& coefficients,
                                       const Indices& outputs, Precision precision) const = 0;

  // On the landmarks alone: W, and the RMS by which float32 tiles change each column's predictions.
  virtual Square gram(const Landmarks& landmarks) const = 0;
  virtual Vector float32_error(const Landmarks& landmarks, const Matrix& coefficients) const = 0;

  // Derivatives of Σᵢⱼ gᵢⱼ·k(xᵢ, zⱼ) in the landmarks (s×d). No solve needs these, so only local
  // rows have them. For g = left (n×r) · right (s×r)ᵀ:
  virtual RowMatrix<double> kernel_gradient(const Landmarks&, const Matrix& /*left*/,
                                            const Matrix& /*right*/) const {
    throw std::invalid_argument("a kernel's gradients need rows in local memory");
  }
  // With the landmarks as both arguments, for a symmetric g (s×s).
  virtual RowMatrix<double> gram_gradient(const Landmarks&, const Matrix& /*g*/) const {
    throw std::invalid_argument("a kernel's gradients need rows in local memory");
  }
};

}  // namespace kernpress
