// The tile evaluator for dense rows.
#pragma once

#include "kernpress/kernels/dense_loops.hpp"

namespace kernpress {

template <class T>
class DenseTiles final : public Tiles<T> {
  using V = Lanes<T, kPanelVectors>;
  // ‖x‖² + ‖z‖² − 2x·z takes half the operations of Σ(x − z)², and Σx + Σz − 2Σmin(x, z) two thirds
  // of those of Σ|x − z|. But where the kernel is not tiny, they are off by about as many roundings
  // as z's own measure from the origin. Panels with a landmark beyond this use the differences.
  static constexpr double kMaxExpandedMeasure = 64;
  // A span's landmarks stay in L1.
  static constexpr Index kSpanBytes = 16 << 10;

 public:
  // The landmarks' coordinates, a register block's width at a time.
  struct Panels {
    DenseLoops<T> loops;
    Embedding embedding;
    Index count;
    RowMatrix<T> packed;  // (count·d × panel width), times −2 in expanded squares
    RowMatrix<T> norms;   // (count × panel width)
    std::vector<char> expanded;

    Panels(const DenseLoops<T>& loops, const Kernel& kernel, const DensePoints& landmarks)
        : loops(loops),
          embedding(loops.weighting, kernel, landmarks),
          count(ceil_div(landmarks.rows(), V::panel)),
          packed(count * landmarks.cols(), V::panel),
          norms(RowMatrix<T>::Zero(count, V::panel)),
          expanded(count) {
      const Index d = landmarks.cols();
      const bool is_squared = !is_absolute(loops.weighting.measure);
      Vector scratch(d);
      RowMatrix<T> points(V::panel, d);
      for (Index panel = 0; panel < count; ++panel) {
        const Index first = panel * V::panel;
        const Index size = std::min<Index>(V::panel, landmarks.rows() - first);
        for (Index j = 0; j < size; ++j) {
          norms(panel, j) =
              static_cast<T>(embedding.embed(landmarks, first + j, scratch, &points(j, 0)));
        }
        points.bottomRows(V::panel - size).setZero();
        const T largest =
            is_squared ? norms.row(panel).maxCoeff() : points.cwiseAbs().rowwise().sum().maxCoeff();
        expanded[panel] = loops.can_expand && largest <= kMaxExpandedMeasure;
        const T factor = expanded[panel] && is_squared ? -2 : 1;
        packed.middleRows(panel * d, d) = factor * points.transpose();
      }
    }
  };

  DenseTiles(const DensePoints& points, const Kernel& kernel, std::shared_ptr<const Panels> panels)
      : points_(points), shape_(kernel.shape), d_(points.cols()), panels_(std::move(panels)) {}
  DenseTiles(const DensePoints& points, const DenseLoops<T>& loops, const Kernel& kernel,
             const DensePoints& landmarks)
      : DenseTiles(points, kernel, std::make_shared<const Panels>(loops, kernel, landmarks)) {}

  void read_from(const DensePoints& points) { points_ = points; }

  Index min_rows() const override {
    constexpr std::size_t kBeyondL2 = 2 << 20;
    return (panels_->packed.size() * sizeof(T) > kBeyondL2 ? 8 : 1) * kBlockRows;
  }

  void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const override {
    // Each packed row is its d coordinates, then its norm.
    RowMatrix<T> x(round_up(count, kBlockRows), d_ + 1);
    x.bottomRows(x.rows() - count).setZero();
    Vector scratch(d_);
    for (Index i = 0; i < count; ++i) points_.prefetch(rows[i]);
    for (Index i = 0; i < count; ++i) {
      x(i, d_) = static_cast<T>(panels_->embedding.embed(points_, rows[i], scratch, &x(i, 0)));
    }
    RowMatrix<T> lanes = RowMatrix<T>::Zero(x.rows(), V::width);
    alignas(kVectorBytes) T measures[kBlockRows * DenseSpan<T>::kMaxSize];
    // Only a strip has rows of padding.
    const Index filled = out.strip ? x.rows() : count;
    const Index width = panels_->count * V::panel;
    const Index span = round_up(
        std::clamp<Index>(kSpanBytes / sizeof(T) / (d_ + 1), 1, DenseSpan<T>::kMaxSize), V::panel);
    for (Index first = 0; first < width; first += span) {
      const Index size = std::min(span, width - first);
      for (Index i = 0; i < count; i += kBlockRows) {
        const DenseSpan<T> block{d_,
                                 size,
                                 &x(i, 0),
                                 panels_->packed.data() + first * d_,
                                 panels_->norms.data() + first,
                                 &panels_->expanded[first / V::panel],
                                 measures};
        const TileOutputs<T> part{out.strip ? out.strip + i * out.stride + first : nullptr,
                                  out.stride,
                                  out.coefficients ? out.coefficients + first : nullptr};
        panels_->loops.compute_measures(block);
        panels_->loops.apply_formula(block, std::min<Index>(kBlockRows, filled - i), shape_, part,
                                     &lanes(i, 0));
      }
    }
    for (Index i = 0; out.coefficients && i < count; ++i) {
      const auto sums = Lanes<T>::load(&lanes(i, 0));
      out.products[i] = total(&sums, 1);
    }
  }

 private:
  DensePoints points_;
  formulas::Shape shape_;
  Index d_;
  std::shared_ptr<const Panels> panels_;
};

}  // namespace kernpress
