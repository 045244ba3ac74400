#include "kernpress/linalg/triangular.hpp"

#include "kernpress/linalg/buffer.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/register_block.hpp"

namespace kernpress {
namespace {

using namespace register_block;

// Fewer sides would leave most of a register block empty, and are solved by products with vectors.
constexpr Index kMinSides = 6;
// Such a triangle stays in L1 from one of those sides to the next.
constexpr Index kSolveBlock = 64;

// Forward substitution, with a side in each lane. Eigen's runs at half the speed of a product.
template <class T>
class Substitution {
  using V = Lanes<T, kVectors>;

 public:
  // So many sides of kTile unknowns stay in L2.
  static constexpr Index kMaxSides = kTile * sizeof(float) / sizeof(T);

  Substitution(Strides<const T> l, Index size, Index sides)
      : l_(l),
        size_(size),
        sides_(sides),
        height_(round_up(size, kCols)),
        panels_(ceil_div(sides, kRows<T>)),
        x_(allocate<T>(panels_ * height_ * kRows<T>)) {}

  void solve(Strides<T> b) {
    if (height_ > size_ || sides_ % kRows<T>)
      std::fill_n(x_.get(), panels_ * height_ * kRows<T>, T{0});
    for_entries(b, [](T& given, T& packed) { packed = given; });
    for (Index first = 0; first < size_; first += kTile) {
      const Index end = std::min(first + kTile, height_);
      for (Index row = first; row < end; row += kCols) {
        eliminate(row, first, row - first);
        substitute(row);
      }
      for_blocks(height_ - end, kTile, [&](Index start, Index rows) {
        for (Index row = start; row < start + rows; row += kCols)
          eliminate(end + row, first, kTile);
      });
    }
    for_entries(b, [](T& given, T& packed) { given = packed; });
  }

 private:
  T* unknown(Index panel, Index row) const { return &x_[(panel * height_ + row) * kRows<T>]; }

  template <class Use>
  void for_entries(Strides<T> b, const Use& use) const {
    for (Index panel = 0; panel < panels_; ++panel) {
      const Index first = panel * kRows<T>, count = std::min(kRows<T>, sides_ - first);
      for (Index i = 0; i < size_; ++i) {
        T *given = &b(i, first), *packed = unknown(panel, i);
        for (Index j = 0; j < count; ++j) use(given[j * b.across], packed[j]);
      }
    }
  }

  // Takes `depth` solved unknowns, from `first` on, out of the kCols equations from `row` on.
  void eliminate(Index row, Index first, Index depth) const {
    if (depth == 0) return;
    T packed[kTile * kCols];
    const Index last = size_ - 1 - row;
    for (Index j = 0; j < depth; ++j) {
      const T* column = &l_(row, first + j);
      KERNPRESS_UNROLL
      for (Index i = 0; i < kCols; ++i) packed[j * kCols + i] = column[std::min(i, last) * l_.down];
    }
    for (Index panel = 0; panel < panels_; ++panel) {
      add_block<T>(-1, unknown(panel, first), packed, depth, unknown(panel, row), kRows<T>);
    }
  }

  // Solves those equations among themselves.
  void substitute(Index row) const {
    for (Index i = row + 1; i < std::min(row + kCols, size_); ++i) {
      for (Index panel = 0; panel < panels_; ++panel) {
        V x = V::load(unknown(panel, i));
        for (Index j = row; j < i; ++j) x = x - l_(i, j) * V::load(unknown(panel, j));
        x.store(unknown(panel, i));
      }
    }
  }

  const Strides<const T> l_;
  const Index size_, sides_, height_, panels_;
  const Buffer<T> x_;
};

template <class T>
void substitute_all(Strides<const T> l, Strides<T> b, Index size, Index sides) {
  if (size == 0) return;
  for (Index at = 0; at < sides; at += Substitution<T>::kMaxSides) {
    Substitution<T>(l, size, std::min(Substitution<T>::kMaxSides, sides - at))
        .solve({&b(0, at), b.down, b.across});
  }
}

}  // namespace

template <class T>
void solve_unit_lower(ConstRefOf<T> l, RefOf<T> b) {
  const Index size = l.rows(), top = round_up(size / 2, kSolveBlock), rest = size - top;
  if (b.cols() >= kMinSides) {
    substitute_all<T>({l.data(), 1, l.outerStride()}, {b.data(), 1, b.outerStride()}, size,
                      b.cols());
  } else if (size <= kSolveBlock) {
    for (Index j = 0; j < b.cols(); ++j)
      l.template triangularView<Eigen::UnitLower>().solveInPlace(b.col(j));
  } else {
    solve_unit_lower<T>(l.topLeftCorner(top, top), b.topRows(top));
    add_product<T>(-1, l.bottomLeftCorner(rest, top), b.topRows(top), b.bottomRows(rest));
    solve_unit_lower<T>(l.bottomRightCorner(rest, rest), b.bottomRows(rest));
  }
}

template <class T>
void solve_unit_lower_transposed(ConstRefOf<T> l, RefOf<T> b) {
  const Index size = l.rows(), top = round_up(size / 2, kSolveBlock), rest = size - top;
  if (b.cols() >= kMinSides && size > 0) {
    // From its last corner, an upper triangle is a lower one.
    const Index last = size - 1, stride = l.outerStride();
    substitute_all<T>({l.data() + last * (1 + stride), -stride, -1},
                      {b.data() + last, -1, b.outerStride()}, size, b.cols());
  } else if (size <= kSolveBlock) {
    for (Index j = 0; j < b.cols(); ++j)
      l.transpose().template triangularView<Eigen::UnitUpper>().solveInPlace(b.col(j));
  } else {
    solve_unit_lower_transposed<T>(l.bottomRightCorner(rest, rest), b.bottomRows(rest));
    add_product_at<T>(-1, l.bottomLeftCorner(rest, top), b.bottomRows(rest), b.topRows(top));
    solve_unit_lower_transposed<T>(l.topLeftCorner(top, top), b.topRows(top));
  }
}

template <class T>
void solve_unit_lower_transposed_on_right(ConstRefOf<T> l, RefOf<T> b) {
  substitute_all<T>({l.data(), 1, l.outerStride()}, {b.data(), b.outerStride(), 1}, l.rows(),
                    b.rows());
}

#define KERNPRESS_INSTANTIATE(T)                                         \
  template void solve_unit_lower<T>(ConstRefOf<T>, RefOf<T>);            \
  template void solve_unit_lower_transposed<T>(ConstRefOf<T>, RefOf<T>); \
  template void solve_unit_lower_transposed_on_right<T>(ConstRefOf<T>, RefOf<T>);
KERNPRESS_INSTANTIATE(float)
KERNPRESS_INSTANTIATE(double)
#undef KERNPRESS_INSTANTIATE

}  // namespace kernpress
