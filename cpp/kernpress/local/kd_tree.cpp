#include "kernpress/local/kd_tree.hpp"

#include <algorithm>
#include <optional>

#include "kernpress/linalg/random.hpp"

namespace kernpress {
namespace {

// Pairs of rows that estimate a node's spread in each feature, to about 15%.
constexpr Index kSpreadPairs = 32;
// Rows that estimate a large node's median, to about 4% of its rows.
constexpr Index kMedianRows = 127;
constexpr Index kPrefetchDistance = 16;

class KdTreeBuilder {
 public:
  KdTreeBuilder(const RowsRef& features, const LocalMetric& metric, IndexVector& rows,
                Index max_leaf_size)
      : features_(features), metric_(metric), rows_(rows), max_leaf_size_(max_leaf_size) {}

  // Returns the child that stands for rows [start, end).
  Index add_subtree(Index start, Index end) {
    const auto split = end - start > max_leaf_size_ ? find_split(start, end) : std::nullopt;
    if (!split) {
      leaf_starts.push_back(start);
      return -static_cast<Index>(leaf_starts.size());
    }
    const Index node = thresholds.size(), middle = partition(start, end, *split);
    split_features.push_back(split->feature);
    thresholds.push_back(split->threshold);
    children.resize(2 * node + 2);
    const Index left = add_subtree(start, middle), right = add_subtree(middle, end);
    children[2 * node] = left;
    children[2 * node + 1] = right;
    return node;
  }

  // Appends about `count` leaves of rows [start, end), and skips the subtrees that hold none.
  void sample_leaves(Index start, Index end, Index count, std::uint64_t seed,
                     std::vector<IndexVector>& leaves_out) {
    if (count == 0) return;
    const auto split = end - start > max_leaf_size_ ? find_split(start, end) : std::nullopt;
    if (!split) {
      leaves_out.push_back(rows_.segment(start, std::min(end - start, max_leaf_size_)));
      return;
    }
    const Index middle = partition(start, end, *split);
    // Rounded up or down at random, so that its mean is proportional to the rows.
    const double expected_count = 1.0 * count * (middle - start) / (end - start);
    const auto left_count = static_cast<Index>(std::ceil(expected_count - random_unit(seed, 0)));
    sample_leaves(start, middle, left_count, random_bits(seed, 1), leaves_out);
    sample_leaves(middle, end, count - left_count, random_bits(seed, 2), leaves_out);
  }

  Indices split_features, children, leaf_starts;
  std::vector<double> thresholds;

 private:
  struct Split {
    Index feature;
    double threshold;
  };

  double get_value(Index position, Index j) const {
    return features_(rows_[position], metric_.features[j]);
  }

  // Tries a sample first, and all rows if that shows no two different ones.
  std::optional<Split> find_split(Index start, Index end) {
    for (const Index pair_count : {std::min(kSpreadPairs, end - start - 1), end - start - 1}) {
      Vector spreads = Vector::Zero(metric_.size());
      for (Index i = start; i < start + pair_count; ++i) {
        for (Index j = 0; j < metric_.size(); ++j) {
          const double distance = std::abs(get_value(i, j) - get_value(i + 1, j));
          spreads[j] += metric_.is_category(j) ? distance > 0 : distance;
        }
      }
      Index feature;
      if (spreads.cwiseProduct(metric_.gamma).maxCoeff(&feature) > 0) {
        const Index count = std::min(end - start, std::max(kMedianRows, pair_count + 1));
        return Split{feature, find_threshold(start, count, end - start, feature)};
      }
    }
    return std::nullopt;
  }

  // From the first `count` of a node's rows, which hold two different values.
  double find_threshold(Index start, Index count, Index node_size, Index feature) {
    values_.resize(count);
    for (Index i = 0; i < count; ++i) values_[i] = get_value(start + i, feature);
    // Each side gets a whole number of equal leaves.
    const Index leaf_count = ceil_div(node_size, max_leaf_size_);
    const Index rank = count * (leaf_count / 2) / leaf_count;
    std::nth_element(values_.begin(), values_.begin() + rank, values_.end());
    const double pivot = values_[rank], infinity = std::numeric_limits<double>::infinity();
    double previous = -infinity, next = infinity;
    Index below = 0, above = 0;
    for (const double value : values_) {
      below += value < pivot;
      above += value > pivot;
      previous = std::max(previous, value < pivot ? value : -infinity);
      next = std::min(next, value > pivot ? value : infinity);
    }
    const bool is_pivot_left = below == 0 || (above > 0 && count - above - rank < rank - below);
    const double low = is_pivot_left ? pivot : previous, high = is_pivot_left ? next : pivot;
    // On evenly spaced values, such as days, the exact midpoint can be another value. Its leaf
    // would then depend on the rounding of its feature, which differs between runtimes.
    constexpr double kFraction = 0.4949747468305833;  // 0.35·√2, an irrational close to a half
    const double middle = (1 - kFraction) * low + kFraction * high;
    return low <= middle && middle < high ? middle : low;
  }

  // Stable, and without branches. Returns where the right side starts.
  Index partition(Index start, Index end, const Split& split) {
    right_rows_.resize(std::max<std::size_t>(right_rows_.size(), end - start));
    // A loop of its own lets the cache misses overlap.
    is_left_.resize(right_rows_.size());
    const double* const column = features_.data() + metric_.features[split.feature];
    const Index stride = features_.outerStride(), *const rows = rows_.data();
    int* const sides = is_left_.data();
    for (Index i = start; i < end; ++i) {
      __builtin_prefetch(column + stride * rows[std::min(i + kPrefetchDistance, end - 1)]);
      sides[i - start] = column[stride * rows[i]] <= split.threshold;
    }
    Index left_end = start, right_count = 0;
    for (Index i = start; i < end; ++i) {
      const bool is_left = sides[i - start];
      right_rows_[right_count] = rows_[left_end] = rows_[i];
      left_end += is_left;
      right_count += !is_left;
    }
    std::copy_n(right_rows_.begin(), right_count, rows_.data() + left_end);
    return left_end;
  }

  const RowsRef& features_;
  const LocalMetric& metric_;
  IndexVector& rows_;
  Index max_leaf_size_;
  Indices right_rows_;
  std::vector<int> is_left_;
  std::vector<double> values_;
};

}  // namespace

Index KdTreeView::find_leaf(const LocalMetric& metric, const double* row) const {
  Index node = thresholds.size() ? 0 : -1;
  while (node >= 0) {
    node = children(node, row[metric.features[split_features[node]]] > thresholds[node]);
  }
  return ~node;
}

std::vector<IndexVector> sample_leaves(const RowsRef& features, const LocalMetric& metric,
                                       IndexVector rows, Index max_leaf_size, Index count,
                                       std::uint64_t seed) {
  std::vector<IndexVector> leaves;
  KdTreeBuilder(features, metric, rows, max_leaf_size)
      .sample_leaves(0, rows.size(), count, seed, leaves);
  return leaves;
}

KdTree build_kd_tree(const RowsRef& features, const LocalMetric& metric, IndexVector rows,
                     Index max_leaf_size) {
  KdTreeBuilder builder(features, metric, rows, max_leaf_size);
  builder.add_subtree(0, rows.size());
  builder.leaf_starts.push_back(rows.size());
  const Index node_count = builder.thresholds.size();
  return {IndexVector::Map(builder.split_features.data(), node_count),
          Vector::Map(builder.thresholds.data(), node_count),
          RowMatrix<Index>::Map(builder.children.data(), node_count, 2),
          IndexVector::Map(builder.leaf_starts.data(), builder.leaf_starts.size()),
          std::move(rows)};
}

}  // namespace kernpress
