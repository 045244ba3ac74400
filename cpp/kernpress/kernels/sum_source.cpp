#include "kernpress/kernels/sum_source.hpp"

#include <set>

#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/kernels/fused_terms.hpp"
#include "kernpress/kernels/postings.hpp"
#include "kernpress/kernels/sum_block.hpp"

namespace kernpress {
namespace {

// Under some allocator settings, fresh memory for every block is faulted in anew.
template <class T>
SumBlock<T>& get_scratch_block() {
  thread_local SumBlock<T> block;
  return block;
}

template <class T>
class SumTiles final : public Tiles<T> {
 public:
  SumTiles(const DensePoints& points, std::shared_ptr<const SumKernel> kernel, const Landmarks& z)
      : points_(points),
        kernel_(std::move(kernel)),
        width_(round_up(z.size(), Lanes<T>::panel)),
        fused_terms_(z.packed<fused::FusedTerms<T>>(*kernel_, DensePoints(z.points))) {
    for (const SumKernel::Term& term : kernel_->terms) {
      if (!fused::is_fusable(*kernel_, term)) other_terms_.push_back(term);
    }
    if (!other_terms_.empty()) z_ = z.packed<Mapped>(*kernel_, z.points);
  }

  // Mapping a block and setting up its terms costs about as much as a few rows.
  Index min_rows() const override {
    constexpr std::size_t kManyFeatures = 256;
    return (kernel_->features.size() > kManyFeatures ? 8 : 4) * kBlockRows;
  }

  void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const override {
    TileOutputs<T> outputs = out;
    if (z_) {
      thread_local std::vector<T> scratch_strip;
      if (!out.strip) {
        scratch_strip.resize(round_up(count, kBlockRows) * width_);
        outputs.strip = scratch_strip.data();
        outputs.stride = width_;
      }
      SumBlock<T>& block = get_scratch_block<T>();
      block.load(*kernel_, *z_, points_.copy_of(rows, count));
      block.evaluate(other_terms_, outputs.strip, outputs.stride);
    }
    fused_terms_->evaluate({*kernel_, points_, rows, count}, outputs, bool(z_));
  }

 private:
  DensePoints points_;
  std::shared_ptr<const SumKernel> kernel_;
  Index width_;
  std::shared_ptr<const fused::FusedTerms<T>> fused_terms_;
  std::vector<SumKernel::Term> other_terms_;
  std::shared_ptr<const Mapped> z_;  // null without other terms
};

class SumGradients final : public RowGradients {
 public:
  SumGradients(const DensePoints& points, std::shared_ptr<const SumKernel> kernel,
               const Landmarks& z)
      : points_(points),
        kernel_(std::move(kernel)),
        z_(z.packed<Mapped>(*kernel_, z.points)),
        factors_(std::make_shared<FactorGradients>(factor_gradients(*kernel_, *z_))) {}

  std::unique_ptr<RowGradients> on(const DensePoints& points) const override {
    auto copy = std::make_unique<SumGradients>(*this);
    copy->points_ = points;
    return copy;
  }

  Vector evaluate(const Index* rows, Index count, RowMatrix<double>& g,
                  Eigen::Ref<RowMatrix<double>> gradients_out) const override {
    SumBlock<double>& block = get_scratch_block<double>();
    block.load(*kernel_, *z_, points_.copy_of(rows, count));
    RowMatrix<double> gradients;
    Vector parameter_sum = block.differentiate(*factors_, g, gradients);
    gradients_out = gradients;
    return parameter_sum;
  }

 private:
  DensePoints points_;
  std::shared_ptr<const SumKernel> kernel_;
  std::shared_ptr<const Mapped> z_;
  std::shared_ptr<const FactorGradients> factors_;
};

bool are_some_of(const Indices& indices, std::size_t count) {
  return !indices.empty() && std::all_of(indices.begin(), indices.end(), [&](Index i) {
    return static_cast<std::size_t>(i) < count;
  });
}

}  // namespace

SumSource::SumSource(const DensePoints& points, std::shared_ptr<const SumKernel> kernel)
    : points_(points), kernel_(std::move(kernel)) {
  const SumKernel& sum = *kernel_;
  bool is_valid = true;
  for (const auto& term : sum.terms) is_valid &= are_some_of(term.factors, sum.factors.size());
  for (const auto& factor : sum.factors) {
    is_valid &= are_some_of(factor.features, sum.features.size()) &&
                factor.formula.gamma.size() == static_cast<Index>(factor.features.size());
  }
  for (const Feature& feature : sum.features) {
    is_valid &= feature.is_well_formed();
    if (feature.column >= 0 && feature.column < points.cols()) continue;
    throw std::invalid_argument("the kernel reads column " + std::to_string(feature.column) +
                                ", but X has " + std::to_string(points.cols()) + " columns");
  }
  if (!is_valid) throw std::invalid_argument("the kernel's terms, factors and features must match");
}

const Landmarks& SumSource::checked(const Landmarks& landmarks) const {
  if (landmarks.size() && landmarks.points.cols() == points_.cols()) return landmarks;
  throw std::invalid_argument("landmarks must not be empty, and must have X's " +
                              std::to_string(points_.cols()) + " columns");
}

double SumSource::entry_cost() const {
  constexpr double kFactorCost = 16;
  double cost = kFactorCost;
  for (const auto& factor : kernel_->factors) {
    // The level indicators of a column cost one comparison, and a selection.
    std::set<Index> level_columns;
    for (Index j : factor.features) {
      const Feature& feature = kernel_->features[j];
      cost += feature.kind != Feature::Kind::level
                  ? 1
                  : 2 * level_columns.insert(feature.column).second;
    }
    cost += kFactorCost;
    // Two documents share a fraction of their n-grams, but those are not multiplied in registers.
    if (const auto& documents = factor.documents)
      cost += documents->starts[documents->rows] / std::max<Index>(documents->rows, 1);
  }
  return cost;
}

std::unique_ptr<Tiles<float>> SumSource::tiles(const Landmarks& landmarks, float) const {
  return std::make_unique<SumTiles<float>>(points_, kernel_, checked(landmarks));
}

std::unique_ptr<Tiles<double>> SumSource::tiles(const Landmarks& landmarks, double) const {
  return std::make_unique<SumTiles<double>>(points_, kernel_, checked(landmarks));
}

std::unique_ptr<RowGradients> SumSource::gradients(const Landmarks& landmarks) const {
  return std::make_unique<SumGradients>(points_, kernel_, checked(landmarks));
}

void SumSource::diagonal(const Index* rows, Index count, double* values_out) const {
  const fused::FeatureRows x(*kernel_, points_, rows, count);
  Matrix factors = Matrix::Ones(count, kernel_->factors.size());
  for (Index f = 0; f < factors.cols(); ++f) {
    const auto& [formula, features, documents] = kernel_->factors[f];
    if (documents) {
      for (Index i = 0; i < count; ++i) {
        double& sum = factors(i, f) = 0;
        for_ngrams(*documents, x.features(i, features[0]),
                   [&](Index, double value) { sum += value * value; });
      }
      continue;
    }
    if (fused::is_stationary(formula.name)) continue;
    const RowMatrix<double> points = x.features(every, features);
    DenseSource(points, formula).diagonal(all_rows(count).data(), count, &factors(0, f));
  }
  Eigen::Map<Vector> values(values_out, count);
  values.setZero();
  for (const auto& term : kernel_->terms) {
    Vector product = Vector::Constant(count, term.amplitude);
    for (Index f : term.factors) product.array() *= factors.col(f).array();
    values += product;
  }
}

}  // namespace kernpress
