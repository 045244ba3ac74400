// Row gradients for dense rows: tiles of the formula's derivative, then the measure's own
// derivative.
#pragma once

#include <optional>

#include "kernpress/kernels/dense_tiles.hpp"

namespace kernpress {

template <class Formula>
struct DerivativeFormula : Formula {
  template <class V>
  static V value(V m, const formulas::Shape& shape) {
    return Formula::derivative(m, shape);
  }
};

// Over the sum of the rows' lengths, this is the derivative of a relative distance's formula in it.
template <class Formula>
struct RadialDerivativeFormula : Formula {
  template <class V>
  static V value(V m, const formulas::Shape& shape) {
    return (0 - m) * Formula::derivative(m, shape);
  }
};

struct GradientLoops {
  template <class Formula>
  explicit GradientLoops(Formula formula) : derivative(DerivativeFormula<Formula>{}) {
    if constexpr (Formula::measure == formulas::Measure::squared_chord) radial.emplace(formula);
    if constexpr (Formula::measure == formulas::Measure::relative_distance)
      radial.emplace(RadialDerivativeFormula<Formula>{});
  }

  DenseLoops<double> derivative;
  // Two measures also vary with the row's length. This, over a length, is the derivative in it.
  std::optional<DenseLoops<double>> radial;
};

class DenseGradients final : public RowGradients {
  using V = Lanes<double>;
  using Measure = formulas::Measure;
  // A register block of the contraction.
  static constexpr int kRows = kPanelVectors / 2 + 1, kColumns = kPanelVectors;

 public:
  DenseGradients(const DensePoints& points, const GradientLoops& loops, const Kernel& kernel,
                 const DensePoints& landmarks)
      : points_(points),
        measure_(loops.derivative.weighting.measure),
        embedding_(loops.derivative.weighting, kernel, landmarks),
        derivatives_(points, loops.derivative, kernel, landmarks),
        d_(points.cols()),
        width_(round_up(landmarks.rows(), V::panel)) {
    RowMatrix<double> columns = RowMatrix<double>::Zero(round_up(d_, kColumns), width_ + V::width);
    if (loops.radial) radial_.emplace(points, *loops.radial, kernel, landmarks);
    lengths_.setZero(width_);
    Vector scratch(d_), point(d_);
    for (Index j = 0; j < landmarks.rows(); ++j) {
      const double length = embedding_.embed(landmarks, j, scratch, point.data());
      lengths_[j] = length;
      columns.col(j).head(d_) = point;
    }
    columns_ = std::make_shared<RowMatrix<double>>(std::move(columns));
  }

  std::unique_ptr<RowGradients> on(const DensePoints& points) const override {
    auto copy = std::make_unique<DenseGradients>(*this);
    copy->points_ = points;
    copy->derivatives_.read_from(points);
    if (radial_) copy->radial_->read_from(points);
    return copy;
  }

  Vector evaluate(const Index* rows, Index count, RowMatrix<double>& g,
                  Eigen::Ref<RowMatrix<double>> gradients_out) const override {
    const Index padded = round_up(count, kBlockRows);
    RowMatrix<double> tile(padded, g.cols()), x = RowMatrix<double>::Zero(padded, columns_->rows());
    Vector scratch(d_), gradient(d_), radial = Vector::Zero(count),
                                      log_gamma_sum = Vector::Zero(d_);
    if (radial_) radial_->evaluate(rows, count, {tile.data(), tile.cols()});
    for (Index i = 0; i < count; ++i) {
      const double length = embedding_.embed(points_, rows[i], scratch, &x(i, 0));
      if (measure_ == Measure::relative_distance) {
        // m = L/S, so ∂m = (∂L − m·∂S)/S.
        auto pull = g.row(i).head(width_);
        const auto sizes = length + lengths_;
        pull = (sizes > 0).select(pull.array() / sizes, 0.0);
        radial[i] = pull.dot(tile.row(i).head(width_));
      } else if (radial_ && length > 0) {
        radial[i] = g.row(i).head(width_).dot(tile.row(i).head(width_)) / length;
      }
    }
    derivatives_.evaluate(rows, count, {tile.data(), tile.cols()});
    g.topLeftCorner(padded, width_).array() *= tile.leftCols(width_).array();

    const auto contract = select_contraction();
    for (Index c = 0; c < d_; c += kColumns) {
      for (Index i = 0; i < count; i += kRows) (this->*contract)(&g(i, 0), g.cols(), c, &x(i, c));
    }
    for (Index i = 0; i < count; ++i) {
      gradient = x.row(i).head(d_);
      embedding_.backpropagate_gradient(points_, rows[i], radial[i], gradient, scratch,
                                        log_gamma_sum);
      gradients_out.row(i) = gradient;
    }
    return log_gamma_sum;
  }

 private:
  using Contraction = void (DenseGradients::*)(const double*, Index, Index, double*) const;

  Contraction select_contraction() const {
    if (is_absolute(measure_)) return &DenseGradients::contract<Measure::absolute_distance>;
    return get_summed_measure(measure_) == Measure::squared_distance
               ? &DenseGradients::contract<Measure::squared_distance>
               : &DenseGradients::contract<Measure::inner_product>;
  }

  // Replaces a block of coordinates by their Σⱼ gᵢⱼ·∂m/∂x.
  template <Measure measure>
  __attribute__((flatten)) void contract(const double* g, Index g_stride, Index first_column,
                                         double* x) const {
    constexpr bool kSquared = measure == Measure::squared_distance;
    // ∂m/∂x in one column, halved if the measure is squared.
    const auto measure_derivative = [](V x, V z) {
      return kSquared ? x - z : is_absolute(measure) ? sign(x - z) : z;
    };
    const double* z = &(*columns_)(first_column, 0);
    const Index x_stride = columns_->rows(), z_stride = columns_->cols(), width = width_;
    V sums[kRows][kColumns] = {};
    for (Index j = 0; j < width; j += V::width) {
      KERNPRESS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        KERNPRESS_UNROLL
        for (int c = 0; c < kColumns; ++c) {
          sums[i][c] = sums[i][c] +
                       V::load(g + i * g_stride + j) *
                           measure_derivative(x[i * x_stride + c], V::load(z + c * z_stride + j));
        }
      }
    }
    KERNPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      KERNPRESS_UNROLL
      for (int c = 0; c < kColumns; ++c)
        x[i * x_stride + c] = (kSquared ? 2 : 1) * sums[i][c].sum();
    }
  }

  DensePoints points_;
  Measure measure_;
  Embedding embedding_;
  DenseTiles<double> derivatives_;
  std::optional<DenseTiles<double>> radial_;
  Eigen::Array<double, 1, Eigen::Dynamic> lengths_;  // the landmarks', for relative_distance
  Index d_, width_;
  // The landmarks' coordinates, a row for each column.
  std::shared_ptr<const RowMatrix<double>> columns_;
};

}  // namespace kernpress
