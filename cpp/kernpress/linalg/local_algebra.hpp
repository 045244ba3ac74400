// The s×s algebra in this process's memory.
#pragma once

#include "kernpress/linalg/algebra.hpp"
#include "kernpress/linalg/buffer.hpp"

namespace kernpress {

// What a local Square points to: uninitialised column-major storage.
class LocalSquare {
 public:
  using View = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

  // The square may be the corner of a larger matrix.
  explicit LocalSquare(Index size, Index more_rows = 0, Index more_cols = 0);
  View whole() const { return View(data_.get(), rows_, cols_, Eigen::OuterStride<>(stride_)); }
  View view() const { return View(data_.get(), size_, size_, Eigen::OuterStride<>(stride_)); }
  static View of(const Square& square) {
    return static_cast<const LocalSquare*>(square.get())->view();
  }

 private:
  Index size_, rows_, cols_, stride_;
  Buffer<double> data_;
};

// A lower triangle column by column, without its zeros; and back.
Vector pack_lower(const Square& square);
Square unpack_lower(const Eigen::Ref<const Vector>& packed, Index size);

// The factor whose R is this packed lower triangle.
Square factor_from_root(const Eigen::Ref<const Vector>& packed, Index size);

class LocalAlgebra final : public Algebra {
 public:
  Vector diagonal(const Square& a) const override;
  Matrix lower(const Square& a) const override;
  Matrix multiply(const Square& gram, const Matrix& v) const override;
  Square factor(const Square& a, double weight, const Square& b,
                const Vector& ridge) const override;
  Matrix solve_root(const Square& factor, const Matrix& v, bool transposed) const override;
  Vector inverse_diagonal(const Square& factor, Index count) const override;
  Indices independent_columns(const Square& gram, double tolerance, Index max_rank) const override;
};

}  // namespace kernpress
