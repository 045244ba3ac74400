// A few rows of the kernel matrix, held in cache while their products are taken.
#pragma once

#include <algorithm>

#include "kernpress/kernels/kernel.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

// Calls work(T{}) with the scalar type of `precision`.
template <class Work>
auto with_scalar(Precision precision, const Work& work) {
  return precision == Precision::float32 ? work(float{}) : work(double{});
}

template <class T>
class Strip {
  using V = Lanes<T>;

 public:
  // s rounded up to whole panels: the least height of the matrices that a strip reads and writes.
  static Index padded(Index s) { return round_up(s, V::panel); }

  // The most rows that a strip takes for the sake of the cache.
  static constexpr Index kCachedRows = 8 * kBlockRows;

  // As many rows as sit in L2 with room to spare.
  static Index capacity(Index s) {
    constexpr Index kBytes = 192 << 10;
    return kBlockRows * std::clamp<Index>(kBytes / (kBlockRows * padded(s) * sizeof(T)), 2,
                                          kCachedRows / kBlockRows);
  }

  // Rows in a parallel task: enough values to outweigh the task's set-up.
  static Index task_rows(const Tiles<T>& tiles, Index s) {
    constexpr Index kValues = 1 << 19;
    return round_up(std::clamp<Index>(kValues / s, 2 * kCachedRows, 2048),
                    std::max(kCachedRows, tiles.min_rows()));
  }

  // The first s rows of `coefficients`, in the form that sweep() takes.
  static Eigen::MatrixX<T> pack(const Matrix& coefficients, Index s) {
    Eigen::MatrixX<T> packed = Eigen::MatrixX<T>::Zero(padded(s), coefficients.cols());
    packed.topRows(s) = coefficients.topRows(s).cast<T>();
    return packed;
  }

  // One spare vector in each row keeps the rows out of each other's cache sets.
  Strip(const Tiles<T>& tiles, Index s)
      : tiles_(tiles), width_(padded(s)), values_(std::move(spare())) {
    values_.resize(std::max(tiles.min_rows(), capacity(s)), width_ + V::width);
  }
  ~Strip() { spare() = std::move(values_); }

  // Evaluates `rows` strip by strip, calling use(offset, count) on each.
  template <class Use>
  void sweep(const Indices& rows, const Use& use) {
    sweep_into({values_.data(), values_.cols()}, rows, use);
  }

  // The same, calling use(offset, strip · packed).
  template <class Use>
  void sweep(const Indices& rows, const Eigen::MatrixX<T>& packed, const Use& use) {
    Matrix products(values_.rows(), packed.cols());
    const T* fused = packed.cols() == 1 ? packed.data() : nullptr;
    sweep_into({values_.data(), values_.cols(), fused, products.data()}, rows,
               [&](Index offset, Index count) {
                 if (!fused) multiply(packed, products);
                 use(offset, products.topRows(count));
               });
  }

  Index max_rows() const { return values_.rows(); }
  auto values(Index s) const { return values_.topLeftCorner(count_, s); }

  // sum (padded×k) += stripᵀ · u
  void accumulate(const Eigen::Ref<const Eigen::MatrixX<T>>& u, MatrixRef sum) const {
    in_groups<kBlockRows>(u.cols(), [&](Index first, auto outputs) {
      for (Index col = 0; col < width_; col += V::panel) {
        accumulate_block<outputs()>(&values_(0, col), u.data() + first * u.outerStride(), u.rows(),
                                    u.outerStride(), &sum(col, first), sum.outerStride());
      }
    });
  }

  // Adds `rows` rows from `first_row` on, times their factors, to `sum` (padded) or to zero.
  void combine(Index first_row, const T* factors, Index rows, double* sum, bool from_zero) const {
    for (Index col = 0; col < width_; col += V::panel) {
      if (from_zero) Eigen::Map<Eigen::Vector<double, V::panel>>(sum + col).setZero();
      accumulate_block<1>(&values_(first_row, col), factors, rows, 0, sum + col, 0);
    }
  }

 private:
  // Each thread keeps its last strip. Under some allocator settings, Dask's among them, a fresh one
  // for every task is faulted in anew, which takes nearly as long as the task.
  static RowMatrix<T>& spare() {
    thread_local RowMatrix<T> values;
    return values;
  }

  template <class Use>
  void sweep_into(const TileOutputs<T>& out, const Indices& rows, const Use& use) {
    const Index total = static_cast<Index>(rows.size());
    for (Index offset = 0; offset < total; offset += values_.rows()) {
      count_ = std::min(values_.rows(), total - offset);
      tiles_.evaluate(rows.data() + offset, count_, out);
      use(offset, count_);
    }
  }

  void multiply(const Eigen::MatrixX<T>& packed, MatrixRef product_out) const {
    for (Index row = 0; row < count_; row += kBlockRows) {
      in_groups<kPanelVectors>(packed.cols(), [&](Index first, auto outputs) {
        multiply_block<outputs()>(row, &packed(0, first), product_out.middleCols(first, outputs()));
      });
    }
  }

  // Splits k outputs into groups whose size is known at compile time.
  template <int MaxSize, class Work>
  static void in_groups(Index k, const Work& work, Index first = 0) {
    for (; first + MaxSize <= k; first += MaxSize)
      work(first, std::integral_constant<int, MaxSize>{});
    if constexpr (MaxSize > 1) in_groups<MaxSize == kBlockRows ? 4 : MaxSize / 2>(k, work, first);
  }

  // Registers that outputs leave free hold separate partial sums, which also round less.
  template <int Outputs>
  void multiply_block(Index row, const T* packed, MatrixRef product_out) const {
    constexpr int kWays = kPanelVectors / Outputs;
    const T* values = &values_(row, 0);
    const Index stride = values_.cols(), width = width_;
    V sums[kBlockRows][kPanelVectors] = {};
    for (Index col = 0; col < width; col += kWays * V::width) {
      KERNPRESS_UNROLL
      for (int i = 0; i < kBlockRows; ++i) {
        KERNPRESS_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          const Index at = col + v % kWays * V::width;
          sums[i][v] = sums[i][v] +
                       V::load(values + i * stride + at) * V::load(packed + v / kWays * width + at);
        }
      }
    }
    KERNPRESS_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      KERNPRESS_UNROLL
      for (int output = 0; output < Outputs; ++output) {
        if (row + i < count_) product_out(row + i, output) = total(&sums[i][output * kWays], kWays);
      }
    }
  }

  template <int Outputs>
  void accumulate_block(const T* values, const T* u, Index rows, Index u_stride, double* sum,
                        Index sum_stride) const {
    const Index stride = values_.cols();
    V sums[Outputs][kPanelVectors] = {};
    for (Index i = 0; i < rows; ++i, values += stride) {
      KERNPRESS_UNROLL
      for (int output = 0; output < Outputs; ++output) {
        KERNPRESS_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[output][v] =
              sums[output][v] + u[output * u_stride + i] * V::load(values + v * V::width);
        }
      }
    }
    KERNPRESS_UNROLL
    for (int output = 0; output < Outputs; ++output) {
      KERNPRESS_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        sums[output][v].add_to(sum + output * sum_stride + v * V::width);
      }
    }
  }

  const Tiles<T>& tiles_;
  Index width_, count_ = 0;
  RowMatrix<T> values_;
};

}  // namespace kernpress
