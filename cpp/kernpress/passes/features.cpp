#include "kernpress/passes/features.hpp"

#include <mutex>

#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/passes/buckets.hpp"
#include "kernpress/passes/strip.hpp"

namespace kernpress {
namespace {

// Rows of F in one symmetric update: deep enough to hide the update's memory traffic.
constexpr Index kUpdateDepth = 384;
// Rows of F in one triangular solve: enough for its products to run at full speed.
constexpr Index kWhiteningWidth = 96;
// A cache line more in each column keeps the columns out of each other's cache sets.
constexpr Index kSpareRows = kCacheLine / sizeof(double);
// Up to this size an update has too few tiles to share, and each task sums a copy of its own.
constexpr Index kMaxPrivateSum = 4 * kTile;

template <class T>
class NormalPass {
 public:
  NormalPass(const Table& table, const Landmarks& landmarks, const Sketch& sketch)
      : table_(table),
        s_(landmarks.size()),
        sides_(1 + table.outputs),
        tiles_(table.tiles<T>(landmarks)),
        buckets_(table, landmarks, sketch.buckets, sketch.seed),
        whitener_(sketch.whitener) {}

  NormalMatrix run() const {
    // The lower trapezoid of [F 1 y]ᵀ[F 1].
    const auto square = std::make_shared<LocalSquare>(s_, sides_, 1);
    auto sum = square->whole();
    for_blocks(sum.cols(), kTile,
               [&](Index at, Index cols) { sum.block(at, at, sum.rows() - at, cols).setZero(); });
    if (s_ > kMaxPrivateSum) {
      add_buckets(0, buckets_.count(), sum);
    } else {
      const auto term = [&](Index first, Index count) {
        Matrix part = Matrix::Zero(sum.rows(), sum.cols());
        add_buckets(first, count, part);
        return part;
      };
      // Large tasks amortise their copy, but there must be enough of them to share.
      constexpr Index kTasks = 8;
      const Index task =
          std::clamp(ceil_div(buckets_.count(), kTasks), kWhiteningWidth, kTasks * kUpdateDepth);
      sum.setZero();
      sum_blocks(buckets_.count(), task, term, sum);
    }
    return {square, sum.bottomRows(sides_).transpose(), largest_unexplained_};
  }

 private:
  void add_buckets(Index first, Index count, MatrixRef sum) const {
    // A column of [F 1 y]ᵀ for each bucket, with room for a strip's padding.
    const Index height =
        round_up(std::max(Strip<T>::padded(s_), s_ + sides_), kSpareRows) + kSpareRows;
    const Index width = std::min(count, kUpdateDepth);
    const auto scratch = allocate<double>(height * width);
    Eigen::Map<Matrix> columns(scratch.get(), height, width);
    LowerProduct update;
    const bool shared = s_ > kMaxPrivateSum;
    const Index task =
        std::max(whitener_ || !shared ? kWhiteningWidth : kWhiteningWidth / 4, tiles_->min_rows());
    for (Index done = 0; done < count; done += kUpdateDepth) {
      const Index depth = std::min(kUpdateDepth, count - done);
      for_blocks(depth, task, [&](Index at, Index size) {
        fill(first + done + at, columns.middleCols(at, size));
      });
      update.add(1, columns.topLeftCorner(s_ + sides_, depth), columns.topLeftCorner(s_ + 1, depth),
                 sum);
    }
  }

  void fill(Index first, MatrixRef columns) const {
    const BucketRows listed = buckets_.list(first, columns.cols());
    const Eigen::VectorX<T> factors =
        Eigen::Map<const Vector>(listed.factors.data(), listed.factors.size()).cast<T>();
    Strip<T> strip(*tiles_, s_);
    Index bucket = 0;
    strip.sweep(listed.rows, [&](Index offset, Index count) {
      for (Index i = 0, end; i < count; i = end) {
        while (listed.ends[bucket] <= offset + i) ++bucket;
        end = std::min(count, listed.ends[bucket] - offset);
        const bool is_first = offset + i == listed.begin(bucket);
        strip.combine(i, &factors[offset + i], end - i, &columns(0, bucket), is_first);
      }
    });
    for (bucket = 0; bucket < columns.cols(); ++bucket) {
      const Index begin = listed.begin(bucket), end = listed.ends[bucket];
      if (begin == end) columns.col(bucket).setZero();
      double* const sides = &columns(s_, bucket);
      for (Index i = begin; i < end; ++i) {
        const double factor = factors[i], *y = table_.target(listed.rows[i]).data();
        sides[0] = (i == begin ? 0 : sides[0]) + factor;
        for (Index j = 1; j < sides_; ++j)
          sides[j] = (i == begin ? 0 : sides[j]) + factor * y[j - 1];
      }
    }
    if (whitener_) solve_root(LocalSquare::of(whitener_), columns.topRows(s_));
    if (whitener_ && buckets_.count() == table_.size()) note_unexplained(listed, columns);
  }

  void note_unexplained(const BucketRows& listed, ConstMatrixRef features) const {
    Vector diagonal(listed.rows.size());
    table_.source->diagonal(listed.rows.data(), diagonal.size(), diagonal.data());
    double largest = 0;
    for (Index bucket = 0, i = 0; bucket < features.cols(); i = listed.ends[bucket++]) {
      if (i == listed.ends[bucket]) continue;
      const double explained =
          features.col(bucket).head(s_).squaredNorm() / table_.weight(listed.rows[i]);
      largest = std::max(largest, diagonal[i] - explained);
    }
    const std::lock_guard<std::mutex> lock(mutex_);
    largest_unexplained_ = std::max(largest_unexplained_, largest);
  }

  const Table& table_;
  Index s_, sides_;
  std::shared_ptr<Tiles<T>> tiles_;
  Buckets buckets_;
  Square whitener_;
  mutable std::mutex mutex_;
  mutable double largest_unexplained_ = 0;
};

}  // namespace

NormalMatrix normal_matrix(const Table& table, const Landmarks& landmarks, const Sketch& sketch) {
  return with_scalar(sketch.precision, [&](auto scalar) {
    return NormalPass<decltype(scalar)>(table, landmarks, sketch).run();
  });
}

template <class T>
void for_whitened(const Table& table, const Landmarks& landmarks, ConstRefOf<T> factor,
                  const std::function<void(Index, ConstRefOf<T>)>& use) {
  constexpr Index kLine = kCacheLine / sizeof(T);
  const Index s = landmarks.size();
  const auto tiles = table.source->tiles(landmarks, T{});
  for_blocks(table.size(), kTile, [&](Index start, Index size) {
    Eigen::MatrixX<T> features(round_up(s, kLine) + kLine, size);
    auto whitened = features.topRows(s);
    Strip<T> strip(*tiles, s);
    strip.sweep(table.source_rows(start, size), [&](Index offset, Index count) {
      whitened.middleCols(offset, count) = strip.values(s).transpose();
    });
    solve_root<T>(factor, whitened);
    use(start, whitened);
  });
}

template void for_whitened<float>(const Table&, const Landmarks&, ConstRefOf<float>,
                                  const std::function<void(Index, ConstRefOf<float>)>&);
template void for_whitened<double>(const Table&, const Landmarks&, ConstMatrixRef,
                                   const std::function<void(Index, ConstMatrixRef)>&);

Vector whitened_norms(const Table& table, const Landmarks& landmarks, const Square& factor) {
  Vector norms(table.size());
  for_whitened<double>(table, landmarks, LocalSquare::of(factor),
                       [&](Index start, ConstMatrixRef whitened) {
                         norms.segment(start, whitened.cols()) = whitened.colwise().squaredNorm();
                       });
  return norms;
}

}  // namespace kernpress
