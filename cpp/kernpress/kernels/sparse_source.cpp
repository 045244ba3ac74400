#include "kernpress/kernels/sparse_source.hpp"

#include <unordered_map>

#include "kernpress/kernels/embedding.hpp"
#include "kernpress/linalg/random.hpp"

namespace kernpress {
namespace {

using formulas::Measure;
using V = Lanes<double>;

// Every measure follows from what two rows share column by column, and what each shares with
// itself.
template <class Formula>
V compute_value(V shared, V x_own, V z_own, const formulas::Shape& shape) {
  if constexpr (is_distance(Formula::measure)) {
    return Formula::value(max(x_own + z_own - 2 * shared, 0), shape);
  } else if constexpr (Formula::measure == Measure::relative_distance) {
    const V size = x_own + z_own;
    return Formula::value(max(size - 2 * shared, 0) / max(size, std::numeric_limits<double>::min()),
                          shape);
  } else if constexpr (Formula::measure == Measure::inner_product) {
    return Formula::value(shared, shape);
  } else if constexpr (Formula::measure == Measure::ball_product) {
    return Formula::value(shared / sqrt(max(x_own, 1) * max(z_own, 1)), shape);
  } else {
    const V lengths = sqrt(x_own * z_own);
    return lengths *
           Formula::value(2 - 2 * shared / max(lengths, std::numeric_limits<double>::min()), shape);
  }
}

// Replaces what a row shares with each of `count` landmarks, in whole vectors, by the kernel's
// value.
template <class Formula>
void convert_overlaps(double x_own, const double* z_own, Index count, const formulas::Shape& shape,
                      double* shared) {
  for (Index j = 0; j < count; j += V::width)
    compute_value<Formula>(V::load(shared + j), x_own, V::load(z_own + j), shape).store(shared + j);
}

struct Overlap {
  template <class Formula>
  explicit Overlap(Formula formula) : weighting(formula), convert(convert_overlaps<Formula>) {}

  template <class Number>
  Number of(Number x, Number z) const {
    using std::abs;
    return is_absolute(weighting.measure) ? (abs(x) + abs(z) - abs(x - z)) * 0.5 : x * z;
  }

  double own(const SparsePoints& points, Index row, const Kernel& kernel) const {
    double sum = 0;
    points.for_entries(row, [&](Index column, double x) {
      x *= weighting.compute_factor(kernel.gamma[column]);
      sum += of(x, x);
    });
    return sum;
  }

  Weighting weighting;
  void (*convert)(double, const double*, Index, const formulas::Shape&, double*);
};

Overlap find_overlap(const Kernel& kernel) {
  std::optional<Overlap> overlap;
  visit_formula(kernel, [&](auto formula) { overlap.emplace(formula); });
  return *overlap;
}

// For each column, the landmarks that have it and their scaled values.
struct InvertedIndex {
  Overlap overlap;
  Indices starts;
  std::vector<std::int32_t> holders;
  std::vector<double> held;
  Vector own;

  InvertedIndex(const Kernel& kernel, const SparsePoints& landmarks)
      : overlap(find_overlap(kernel)),
        starts(landmarks.cols + 2, 0),
        own(Vector::Zero(round_up(landmarks.rows, V::width))) {
    for (Index j = 0; j < landmarks.rows; ++j) {
      landmarks.for_entries(j, [&](Index column, double) { ++starts[column + 2]; });
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    holders.resize(starts.back());
    held.resize(starts.back());
    for (Index j = 0; j < landmarks.rows; ++j) {
      landmarks.for_entries(j, [&](Index column, double z) {
        const Index at = starts[column + 1]++;
        holders[at] = static_cast<std::int32_t>(j);
        held[at] = z * overlap.weighting.compute_factor(kernel.gamma[column]);
      });
      own[j] = overlap.own(landmarks, j, kernel);
    }
    // A column that many landmarks have is quicker added whole than scattered.
    for (Index column = 0; column < landmarks.cols; ++column) {
      const Index first = starts[column], end = starts[column + 1];
      if ((end - first) * kScatterCost < own.size()) continue;
      Vector& values = common[column] = Vector::Zero(own.size());
      for (Index at = first; at < end; ++at) values[holders[at]] = held[at];
    }
  }

  void fill(const SparsePoints& points, const Kernel& kernel, const Index* rows,
            RowMatrix<double>& values_out) const {
    Vector shared(own.size());
    for (Index i = 0; i < values_out.rows(); ++i) {
      shared.setZero();
      points.for_entries(rows[i], [&](Index column, double x) {
        add_column(column, x * overlap.weighting.compute_factor(kernel.gamma[column]),
                   shared.data());
      });
      overlap.convert(overlap.own(points, rows[i], kernel), own.data(), own.size(), kernel.shape,
                      shared.data());
      values_out.row(i) = shared.head(values_out.cols());
    }
  }

 private:
  // In entries of a whole column.
  static constexpr Index kScatterCost = 8;

  void add_column(Index column, double x, double* shared) const {
    const Index first = starts[column], end = starts[column + 1], size = own.size();
    if ((end - first) * kScatterCost < size) {
      for (Index at = first; at < end; ++at) shared[holders[at]] += overlap.of(x, held[at]);
      return;
    }
    const double* z = common.at(column).data();
    for (Index j = 0; j < size; j += V::width) {
      (V::load(shared + j) + overlap.of(V(x), V::load(z + j))).store(shared + j);
    }
  }

  std::unordered_map<Index, Vector> common;
};

}  // namespace

SparseSource::SparseSource(SparsePoints points, const Kernel& kernel)
    : points_(std::move(points)), kernel_(kernel) {
  if (kernel.gamma.size() != points_.cols)
    throw std::invalid_argument("gamma must have X's columns");
}

const SparsePoints& SparseSource::points_of(const Landmarks& landmarks) const {
  if (landmarks.sparse && landmarks.sparse->cols == points_.cols) return *landmarks.sparse;
  throw std::invalid_argument("landmarks must be sparse, with X's columns");
}

FillValues SparseSource::create_fill_function(const Landmarks& landmarks) const {
  const auto index = landmarks.packed<InvertedIndex>(kernel_, points_of(landmarks));
  return [this, index](const Index* rows, RowMatrix<double>& values_out) {
    index->fill(points_, kernel_, rows, values_out);
  };
}

void SparseSource::diagonal(const Index* rows, Index count, double* values_out) const {
  const Overlap overlap = find_overlap(kernel_);
  for (Index i = 0; i < count; ++i) {
    double own[V::width], values[V::width];
    std::fill_n(own, V::width, overlap.own(points_, rows[i], kernel_));
    std::copy_n(own, V::width, values);
    overlap.convert(own[0], own, V::width, kernel_.shape, values);
    values_out[i] = values[0];
  }
}

void SparseSource::fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const {
  for (Index i = 0; i < count; ++i) {
    std::uint64_t& hash = hashes_out[i] = 0;
    points_.for_entries(rows[i], [&](Index column, double value) {
      if (value != 0) hash = hash_value(random_bits(hash, column), value);
    });
  }
}

Landmarks SparseSource::gather(const Indices& rows) const {
  return {RowMatrix<double>(rows.size(), 0), rows, points_.copy_of(rows)};
}

std::shared_ptr<TileSource> SparseSource::over(const Landmarks& landmarks) const {
  return std::make_shared<SparseSource>(points_of(landmarks), kernel_);
}

}  // namespace kernpress
