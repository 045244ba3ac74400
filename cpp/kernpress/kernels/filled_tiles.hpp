// Tiles for sources whose values do not come out of registers.
#pragma once

#include <functional>

#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

// Writes the values of `rows` (count×s).
using FillValues = std::function<void(const Index* rows, RowMatrix<double>& values_out)>;

template <class T>
class FilledTiles final : public Tiles<T> {
 public:
  FilledTiles(Index s, Index min_rows, FillValues fill)
      : s_(s), min_rows_(min_rows), fill_(std::move(fill)) {}

  Index min_rows() const override { return min_rows_; }

  void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const override {
    RowMatrix<double> values(count, s_);
    fill_(rows, values);
    if (out.strip) {
      Eigen::Map<RowMatrix<T>> strip(out.strip, round_up(count, kBlockRows), out.stride);
      strip.topLeftCorner(count, s_) = values.cast<T>();
      strip.topRightCorner(count, out.stride - s_).setZero();
      strip.bottomRows(strip.rows() - count).setZero();
    }
    if (!out.coefficients) return;
    const Vector coefficients =
        Eigen::Map<const Eigen::VectorX<T>>(out.coefficients, s_).template cast<double>();
    // Through an aligned copy, so that a row's sum does not depend on its index in the batch.
    Vector row(s_);
    for (Index i = 0; i < count; ++i) {
      row = values.row(i).cast<T>().template cast<double>();
      out.products[i] = row.dot(coefficients);
    }
  }

 private:
  Index s_, min_rows_;
  FillValues fill_;
};

// A source that only knows how to fill in values. It has no coordinates to differentiate.
class FilledSource : public TileSource {
 public:
  std::unique_ptr<Tiles<float>> tiles(const Landmarks& landmarks, float) const final {
    return std::make_unique<FilledTiles<float>>(landmarks.size(), min_rows(),
                                                create_fill_function(landmarks));
  }
  std::unique_ptr<Tiles<double>> tiles(const Landmarks& landmarks, double) const final {
    return std::make_unique<FilledTiles<double>>(landmarks.size(), min_rows(),
                                                 create_fill_function(landmarks));
  }
  std::unique_ptr<RowGradients> gradients(const Landmarks&) const override {
    throw std::invalid_argument("gradients need dense rows and a named kernel");
  }

 private:
  virtual Index min_rows() const { return kBlockRows; }
  virtual FillValues create_fill_function(const Landmarks& landmarks) const = 0;
};

}  // namespace kernpress
