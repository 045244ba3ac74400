#include "kernpress/learn/forest.hpp"

#include <algorithm>
#include <array>

#include "kernpress/linalg/lanes.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/random.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {
namespace {

// Relative to a node's sum of squares, a smaller gain is rounding error.
constexpr double kMinRelativeGain = 1e-12;

struct Split {
  Index column = -1, rank = 0;
  double gain = 0;
};

// Numbers the distinct ranks of a node's rows in ascending order. A bit set replaces a sort.
class RankBins {
 public:
  // Returns the number of bins. Takes O(count + max_rank / 64) time.
  Index assign(const std::uint16_t* column, const Index* rows, Index count, Index max_rank) {
    const Index word_count = max_rank / 64 + 1;
    std::fill_n(words_.begin(), word_count, 0);
    bins_.resize(count);
    // Most columns with few values have one word, which then stays in a register.
    std::uint64_t rank_mask = 0;
    for (Index i = 0; i < count; ++i) {
      const std::uint16_t rank = bins_[i] = column[rows[i]];
      rank_mask |= std::uint64_t{1} << rank % 64;
      if (word_count > 1) words_[rank / 64] |= std::uint64_t{1} << rank % 64;
    }
    if (word_count == 1) words_[0] = rank_mask;
    Index bin_count = 0;
    for (Index word = 0; word < word_count; ++word) {
      first_bins_[word] = bin_count;
      bin_count += __builtin_popcountll(words_[word]);
    }
    ranks_.resize(bin_count);
    for (std::uint16_t& bin : bins_) {
      const std::uint16_t rank = bin;
      const std::uint64_t lower_bits = (std::uint64_t{1} << rank % 64) - 1;
      bin = first_bins_[rank / 64] + __builtin_popcountll(words_[rank / 64] & lower_bits);
      ranks_[bin] = rank;
    }
    return bin_count;
  }

  Index get_bin(Index position) const { return bins_[position]; }
  Index get_rank(Index bin) const { return ranks_[bin]; }

 private:
  static constexpr int kMaxWords = (1 << 16) / 64;
  std::array<std::uint64_t, kMaxWords> words_;
  std::array<std::uint16_t, kMaxWords> first_bins_;
  std::vector<std::uint16_t> bins_, ranks_;
};

class TreeGrower {
  using V = Lanes<float>;
  // The entries that precede the targets in a row's statistics.
  enum Statistic { kWeight, kRowCount, kFirstTarget };

 public:
  TreeGrower(const RankMatrix& ranks, const Indices& max_ranks, const RowMatrix<double>& targets,
             const ForestOptions& options, std::uint64_t seed)
      : ranks_(ranks),
        max_ranks_(max_ranks),
        targets_(targets),
        options_(options),
        seed_(seed),
        stride_(round_up(kFirstTarget + targets.cols(), V::width)),
        is_target_(stride_),
        counts_(ranks.rows()),
        columns_(all_rows(ranks.cols())) {
    std::fill(is_target_.begin() + kFirstTarget, is_target_.end(), 1.0f);
  }

  // Appends the splits. Returns the out-of-bag predictions (k×n), above a row that marks those
  // rows.
  Matrix grow(const std::vector<double>& cumulative_weights, std::vector<Split>& splits_out) {
    const Index n = ranks_.rows(), k = targets_.cols();
    for (Index draw = 0; draw < options_.draw_count; ++draw) {
      const double target = random_unit(seed_, draw_index_++) * cumulative_weights.back();
      ++counts_[std::lower_bound(cumulative_weights.begin(), cumulative_weights.end(), target) -
                cumulative_weights.begin()];
    }
    Indices in_bag_rows, out_of_bag_rows;
    for (Index i = 0; i < n; ++i) (counts_[i] ? in_bag_rows : out_of_bag_rows).push_back(i);
    Matrix predictions = Matrix::Zero(k + 1, n);
    std::vector<std::array<Range, 2>> nodes{
        {Range{in_bag_rows.data(), in_bag_rows.data() + in_bag_rows.size()},
         Range{out_of_bag_rows.data(), out_of_bag_rows.data() + out_of_bag_rows.size()}}};
    while (!nodes.empty()) {
      const auto node = nodes.back();
      nodes.pop_back();
      const Split split = find_split(node[0]);
      if (split.column < 0) {
        for (const Index* row = node[1].first; row < node[1].end; ++row) {
          for (Index j = 0; j < k; ++j) predictions(j, *row) = means_[j];
          predictions(k, *row) = 1;
        }
        continue;
      }
      splits_out.push_back(split);
      auto left = node, right = node;
      for (int part : {0, 1}) {
        left[part].end = right[part].first =
            std::partition(node[part].first, node[part].end,
                           [&](Index row) { return ranks_(row, split.column) <= split.rank; });
      }
      nodes.push_back(left);
      nodes.push_back(right);
    }
    return predictions;
  }

 private:
  struct Range {
    Index *first, *end;
  };

  // Also sets means_ and weight_ to those of the rows.
  Split find_split(Range rows) {
    const Index k = targets_.cols(), d = columns_.size();
    means_.assign(k, 0);
    weight_ = 0;
    double squares = 0, explained = 0;
    for (const Index* row = rows.first; row < rows.end; ++row) {
      weight_ += counts_[*row];
      for (Index j = 0; j < k; ++j) {
        means_[j] += counts_[*row] * targets_(*row, j);
        squares += counts_[*row] * targets_(*row, j) * targets_(*row, j);
      }
    }
    for (double& mean : means_) {
      mean /= weight_;
      explained += weight_ * mean * mean;
    }
    Split best{-1, 0, kMinRelativeGain * squares};
    if (rows.end - rows.first < 2 * options_.min_leaf_rows || squares - explained <= best.gain)
      return best;
    gather_statistics(rows);
    // The search goes on until it has found a column that is not constant.
    bool has_varied = false;
    for (Index position = 0; position < d && (position < options_.columns_per_split || !has_varied);
         ++position) {
      std::swap(columns_[position],
                columns_[position + random_bits(seed_, draw_index_++) % (d - position)]);
      has_varied |= search_column(columns_[position], rows, best);
    }
    return best;
  }

  // The targets are weighted and centred in the node, so that float32 sums do not cancel.
  void gather_statistics(Range rows) {
    statistics_.assign((rows.end - rows.first) * stride_, 0);
    float* statistics = statistics_.data();
    for (const Index* row = rows.first; row < rows.end; ++row, statistics += stride_) {
      statistics[kWeight] = counts_[*row];
      statistics[kRowCount] = 1;
      for (Index j = 0; j < targets_.cols(); ++j)
        statistics[kFirstTarget + j] = counts_[*row] * (targets_(*row, j) - means_[j]);
    }
  }

  // Updates `best`, and returns whether the column varies among the rows.
  bool search_column(Index column, Range rows, Split& best) {
    const Index count = rows.end - rows.first, stride = stride_;
    const Index bin_count = bins_.assign(&ranks_(0, column), rows.first, count, max_ranks_[column]);
    if (bin_count < 2) return false;
    histogram_.assign(bin_count * stride, 0);
    gains_.assign(bin_count, 0);
    for (Index first = 0; first < stride; first += V::width) {
      float* const sums = &histogram_[first];
      for (Index i = 0; i < count; ++i) {
        float* const sum = sums + bins_.get_bin(i) * stride;
        (V::load(sum) + V::load(&statistics_[first + i * stride])).store(sum);
      }
      V left = 0;
      for (Index bin = 0; bin + 1 < bin_count; ++bin) {
        left = left + V::load(sums + bin * stride);
        left.store(sums + bin * stride);
        gains_[bin] += sum_lanes(left * left * V::load(&is_target_[first]));
      }
    }
    for (Index bin = 0; bin + 1 < bin_count; ++bin) {
      const float* const left = &histogram_[bin * stride];
      if (std::min(left[kRowCount], count - left[kRowCount]) < options_.min_leaf_rows) continue;
      // The gain is W·‖left sum‖² / (w·(W − w)), for a left weight w out of W.
      const double numerator = weight_ * gains_[bin];
      const double denominator = left[kWeight] * (weight_ - left[kWeight]);
      if (numerator > best.gain * denominator) {
        const Index rank = (bins_.get_rank(bin) + bins_.get_rank(bin + 1)) / 2;
        best = {column, rank, numerator / denominator};
      }
    }
    return true;
  }

  static float sum_lanes(V values) {
    Eigen::Array<float, V::width, 1> lanes;
    values.store(lanes.data());
    return lanes.sum();
  }

  const RankMatrix& ranks_;
  const Indices& max_ranks_;
  const RowMatrix<double>& targets_;
  const ForestOptions& options_;
  std::uint64_t seed_, draw_index_ = 0;
  Index stride_;  // of the statistics of a row or a bin
  std::vector<float> is_target_, statistics_, histogram_, gains_;
  std::vector<double> counts_, means_;
  double weight_ = 0;
  Indices columns_;
  RankBins bins_;
};

}  // namespace

ForestSummary summarize_forest(const RankMatrix& ranks, const RowMatrix<double>& targets,
                               const Vector& weights, const ForestOptions& options) {
  const Index n = ranks.rows(), k = targets.cols();
  require_shape("targets", targets, std::max<Index>(n, 1), k);
  require_shape("weights", weights, n, 1);
  if (options.draw_count < 1 || options.min_leaf_rows < 1)
    throw std::invalid_argument("draw_count and min_leaf_rows must be at least 1");
  std::vector<double> cumulative_weights(n);
  std::partial_sum(weights.data(), weights.data() + n, cumulative_weights.begin());
  ForestSummary summary{{}, RowMatrix<double>(n, k)};
  Indices max_ranks;
  for (Index j = 0; j < ranks.cols(); ++j) {
    max_ranks.push_back(*std::max_element(&ranks(0, j), &ranks(0, j) + n));
    summary.split_gains.push_back(Vector::Zero(max_ranks.back() + 1));
  }

  std::vector<std::vector<Split>> splits(options.tree_count);
  const auto grow_tree = [&](Index tree, Index) {
    return TreeGrower(ranks, max_ranks, targets, options, random_bits(options.seed, tree))
        .grow(cumulative_weights, splits[tree]);
  };
  Matrix sums = Matrix::Zero(k + 1, n);
  sum_blocks(options.tree_count, 1, grow_tree, sums);
  for (const auto& tree_splits : splits) {
    for (const Split& split : tree_splits)
      summary.split_gains[split.column][split.rank] += split.gain;
  }
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < k; ++j)
      summary.out_of_bag_predictions(i, j) = sums(j, i) / std::max(sums(k, i), 1.0);
  }
  return summary;
}

}  // namespace kernpress
