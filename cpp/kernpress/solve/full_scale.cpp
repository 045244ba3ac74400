#include "kernpress/solve/full_scale.hpp"

#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/passes/products.hpp"
#include "kernpress/passes/strip.hpp"

namespace kernpress {
namespace {

// Columns in one symmetric update, and rows summed in T before they join a sum in float64.
constexpr Index kProductDepth = 2 * kTile, kWaveRows = 16 * kTile;
constexpr double kJitterGrowth = 8;

template <class T>
class FullScaleOf final : public FullScale {
  using Dense = Eigen::MatrixX<T>;
  using Cell = Neighbourhoods::Cell;
  // The rounding in a product of V with itself, as a share of its diagonal.
  static constexpr double kJitter = 32 * std::numeric_limits<T>::epsilon();

 public:
  FullScaleOf(const Table& table, const Landmarks& landmarks, Neighbourhoods neighbourhoods,
              double constant)
      : order_(std::move(neighbourhoods.order)),
        cells_(std::move(neighbourhoods.cells)),
        ordered_(table.subset(order_)),
        n_(table.size()),
        r_(landmarks.size()),
        constant_(constant),
        storage_(allocate<T>((r_ + 1) * n_)),
        features_(storage_.get(), r_ + 1, n_),
        factors_(cells_.size()),
        variances_(n_) {
    const Square gram = LocalRows(table).gram(landmarks);
    root_ =
        factor_semidefinite(algebra_, gram, 0, nullptr, kJitter * algebra_.diagonal(gram)).factor;
    const Dense root = algebra_.lower(root_).template cast<T>();
    kernel_matrix(ordered_, landmarks, features_.data(), r_ + 1);
    for_blocks(n_, kTile, [&](Index start, Index size) {
      solve_root<T>(root, features_.block(0, start, r_, size));
    });
    features_.row(r_).setConstant(constant);
  }

  void factor(const Vector& noise) override {
    const Vector ordered_noise = noise(order_);
    precisions_ = ordered_noise.cwiseInverse();
    const auto capacitance = zero_square(), normal = zero_square();
    for (std::size_t begin = 0, end = 0; begin < cells_.size(); begin = end) {
      const Index first = cells_[begin].first;
      Index count = 0;
      while (end < cells_.size() && count < kWaveRows) count += cells_[end++].size;
      const auto storage = allocate<T>((r_ + 1) * count);
      Eigen::Map<Dense> wave(storage.get(), r_ + 1, count);
      for_blocks(end - begin, 1, [&](Index c, Index) {
        const Cell& cell = cells_[begin + c];
        factors_[begin + c] =
            condition(cell, ordered_noise, wave.middleCols(cell.first - first, cell.size));
      });
      add_wave(wave, capacitance);
      wave = features_.middleCols(first, count) *
             precisions_.segment(first, count).cwiseSqrt().template cast<T>().asDiagonal();
      add_wave(wave, normal);
    }
    const Vector ones = Vector::Ones(r_ + 1);
    capacitance_ = factor_semidefinite(algebra_, capacitance, 0, nullptr, ones).factor;
    normal_ = factor_semidefinite(algebra_, normal, 0, nullptr,
                                  ones + kJitter * algebra_.diagonal(normal))
                  .factor;
  }

  // With M = I + UᵀU, the inverse of I + UUᵀ is Q = I − UM⁻¹Uᵀ, which cancels all but 1/‖M‖ along
  // U's columns. Its equal Q² + UM⁻²Uᵀ squares the rounding errors, and cannot become indefinite.
  Matrix solve(const Matrix& v) const override {
    Matrix u = times_g(v(order_, every));
    const Matrix w = algebra_.solve(capacitance_, times_vt(times_gt(u)));
    u -= times_g(times_v(w));
    u -= times_g(times_v(algebra_.solve(capacitance_, times_vt(times_gt(u)) - w)));
    return unordered(times_gt(u));
  }

  // That of GᵀG, less the squared norms of the rows of GᵀUR⁻ᵀ, where RRᵀ = M.
  Vector inverse_diagonal() const override {
    Vector diagonal = Vector::Zero(n_);
    for (std::size_t c = 0; c < cells_.size(); ++c)
      diagonal(cells_[c].indices) += factors_[c].rowwise().squaredNorm().template cast<double>();
    const Matrix whitener = InverseRoot<double>(LocalSquare::of(capacitance_)).to_matrix();
    for (Index at = 0; at <= r_; at += kTile / 3) {
      const Matrix columns = whitener.middleCols(at, std::min(kTile / 3, r_ + 1 - at));
      diagonal -= times_gt(times_g(times_v(columns))).rowwise().squaredNorm();
    }
    return unordered(diagonal);
  }

  Projection project(const Matrix& v) const override {
    Matrix w = algebra_.solve(normal_, times_vt(precisions_.asDiagonal() * v(order_, every)));
    Matrix values = unordered(times_v(w));
    w.topRows(r_) = algebra_.solve_root(root_, w.topRows(r_), true);
    w.row(r_) *= constant_;
    return {std::move(w), std::move(values)};
  }

  const Vector& variances() const override { return variances_; }

  double log_determinant() const override {
    return variances_.array().log().sum() + algebra_.diagonal(capacitance_).array().log().sum();
  }

 private:
  Square zero_square() const {
    const auto square = std::make_shared<LocalSquare>(r_ + 1);
    square->view().setZero();
    return square;
  }

  // The lower triangle of sum += scale·aaᵀ.
  static void add_squares(T scale, ConstRefOf<T> a, RefOf<T> sum) {
    LowerProduct<T> update;
    for (Index at = 0; at < a.cols(); at += kProductDepth) {
      const auto columns = a.middleCols(at, std::min(kProductDepth, a.cols() - at));
      update.add(scale, columns, columns, sum);
    }
  }

  void add_wave(ConstRefOf<T> wave, const Square& total) const {
    Dense sum = Dense::Zero(r_ + 1, r_ + 1);
    add_squares(1, wave, sum);
    LocalSquare::of(total).template triangularView<Eigen::Lower>() += sum.template cast<double>();
  }

  // These rows of V. A few at a time, so that the cache lines that they fill stay in L1.
  void gather(const Indices& indices, RefOf<T> v_out) const {
    constexpr Index kTogether = kCacheLine / sizeof(T);
    for (Index at = 0; at < v_out.rows(); at += kTogether) {
      const Index count = std::min(kTogether, v_out.rows() - at);
      const T* from[kTogether];
      for (Index i = 0; i < count; ++i) from[i] = features_.col(indices[at + i]).data();
      for (Index j = 0; j <= r_; ++j) {
        T* const to = &v_out(at, j);
        for (Index i = 0; i < count; ++i) to[i] = from[i][j];
      }
    }
  }

  // Returns the transpose of a cell's rows of G, and writes that of its rows of U.
  Dense condition(const Cell& cell, const Vector& noise, RefOf<T> u_out) {
    const Index m = cell.indices.size();
    const Table rows = ordered_.subset(cell.indices);
    const auto storage = allocate<T>(m * (m + r_ + 1));
    Eigen::Map<Dense> left(storage.get(), m, m), v(storage.get() + m * m, m, r_ + 1);
    gather(cell.indices, v);
    for (double jitter = kJitter;; jitter *= kJitterGrowth) {
      if (jitter > kJitterGrowth) throw_overflow();
      kernel_matrix(rows, rows.gather(), left.data(), m);
      left.diagonal() += noise(cell.indices).template cast<T>() + T(jitter) * left.diagonal();
      add_squares(-1, v.leftCols(r_), left);
      if (factor_ldlt<T>(left)) break;
    }
    for (Index i = 0; i < cell.size; ++i)
      variances_[order_[cell.first + i]] = left.diagonal()[m - cell.size + i];
    Dense g = Dense::Zero(m, cell.size);
    g.bottomRows(cell.size).setIdentity();
    solve_root_transposed<T>(left, g);
    u_out.setZero();
    add_product_at<T>(1, v, g, u_out);
    return g;
  }

  Matrix unordered(const Matrix& v) const {
    Matrix rows(n_, v.cols());
    rows(order_, every) = v;
    return rows;
  }

  Matrix times_v(const Matrix& w) const {
    Dense product = Dense::Zero(n_, w.cols());
    add_product_at<T>(1, features_, Dense(w.cast<T>()), product);
    return product.template cast<double>();
  }

  Matrix times_vt(const Matrix& v) const {
    Matrix product = Matrix::Zero(r_ + 1, v.cols());
    const auto term = [&](Index start, Index size) {
      Dense sum = Dense::Zero(r_ + 1, v.cols());
      add_product<T>(1, features_.middleCols(start, size),
                     Dense(v.middleRows(start, size).cast<T>()), sum);
      return Matrix(sum.template cast<double>());
    };
    sum_blocks(n_, kProductDepth, term, product);
    return product;
  }

  Matrix times_g(const Matrix& v) const {
    Dense product = Dense::Zero(n_, v.cols());
    for_blocks(cells_.size(), 1, [&](Index c, Index) {
      const Cell& cell = cells_[c];
      add_product_at<T>(1, factors_[c], Dense(v(cell.indices, every).template cast<T>()),
                        product.middleRows(cell.first, cell.size));
    });
    return product.template cast<double>();
  }

  Matrix times_gt(const Matrix& u) const {
    std::vector<Dense> parts(cells_.size());
    for_blocks(cells_.size(), 1, [&](Index c, Index) {
      const Cell& cell = cells_[c];
      parts[c].setZero(factors_[c].rows(), u.cols());
      add_product<T>(1, factors_[c], Dense(u.middleRows(cell.first, cell.size).template cast<T>()),
                     parts[c]);
    });
    Matrix product = Matrix::Zero(n_, u.cols());
    for_blocks(u.cols(), 1, [&](Index j, Index) {
      for (std::size_t c = 0; c < cells_.size(); ++c) {
        for (Index i = 0; i < parts[c].rows(); ++i)
          product(cells_[c].indices[i], j) += parts[c](i, j);
      }
    });
    return product;
  }

  const LocalAlgebra algebra_;
  // All that is private has its rows in this order.
  const Indices order_;
  const std::vector<Cell> cells_;
  const Table ordered_;
  const Index n_, r_;
  const double constant_;
  Buffer<T> storage_;
  Eigen::Map<Dense> features_;  // Vᵀ, and a last row of the constant
  std::vector<Dense> factors_;
  Vector precisions_, variances_;
  Square root_, capacitance_, normal_;  // the factors of W, I + UᵀU and I + Vᵀ·diag(precisions)·V
};

}  // namespace

std::unique_ptr<FullScale> full_scale(const Table& table, const Landmarks& landmarks,
                                      Neighbourhoods neighbourhoods, double constant,
                                      Precision precision) {
  return with_scalar(precision, [&](auto scalar) -> std::unique_ptr<FullScale> {
    return std::make_unique<FullScaleOf<decltype(scalar)>>(table, landmarks,
                                                           std::move(neighbourhoods), constant);
  });
}

}  // namespace kernpress
