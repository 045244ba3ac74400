#include "kernpress/kernels/sum_block.hpp"

#include <utility>

#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/kernels/postings.hpp"

namespace kernpress {
namespace {

// Rows whose gradients stay in cache while they are contracted.
constexpr Index kGradientRows = 8 * kBlockRows;
constexpr Index kMappedRows = 8;

bool is_categorical(const SumKernel::Factor& factor) {
  return factor.formula.name == SumKernel::kCategorical;
}

}  // namespace

Mapped::Mapped(const SumKernel& kernel, RowMatrix<double> rows)
    : points(std::move(rows)), features(points.rows(), kernel.features.size()) {
  // A few rows at a time, so that both they and a feature's numbers stay in L1.
  for (Index top = 0; top < points.rows(); top += kMappedRows) {
    const Index bottom = std::min(top + kMappedRows, points.rows());
    for (Index j = 0; j < features.cols(); ++j) {
      const Feature& feature = kernel.features[j];
      for (Index i = top; i < bottom; ++i)
        features(i, j) = feature.at(points(i, feature.column)).value;
    }
  }
  for (const SumKernel::Factor& factor : kernel.factors) {
    factors.push_back({features(every, factor.features)});
    factors.back().cache_packing();
  }
}

FactorGradients factor_gradients(const SumKernel& kernel, const Mapped& z) {
  FactorGradients found(kernel.factors.size());
  for (std::size_t f = 0; f < found.size(); ++f) {
    if (is_categorical(kernel.factors[f]) || kernel.factors[f].documents) continue;
    const DenseSource source(z.factors[f].points, kernel.factors[f].formula);
    found[f] = source.gradients(z.factors[f]);
  }
  return found;
}

template <class T>
void SumBlock<T>::load(const SumKernel& kernel, const Mapped& z, RowMatrix<double> points) {
  kernel_ = &kernel;
  z_ = &z;
  x_ = Mapped(kernel, std::move(points));
  count_ = x_.points.rows();
  s_ = z.points.rows();
  width_ = round_up(s_, Lanes<T>::panel);
  values_.resize(kernel.factors.size());
  known_.assign(kernel.factors.size(), false);
}

template <class T>
const RowMatrix<T>& SumBlock<T>::values(Index f) {
  RowMatrix<T>& values = values_[f];
  if (std::exchange(known_[f], true)) return values;
  values.resize(round_up(count_, kBlockRows), width_ + Lanes<T>::width);
  const SumKernel::Factor& factor = kernel_->factors[f];
  if (factor.documents) {
    const Landmarks& z = z_->factors[f];
    const auto postings = z.packed<Postings>(*factor.documents, z.points);
    std::vector<double> products(s_);
    for (Index i = 0; i < count_; ++i) {
      postings->compute_products(*factor.documents, x_.factors[f].points(i, 0), products.data());
      std::copy(products.begin(), products.end(), &values(i, 0));
    }
    return values;
  }
  if (!is_categorical(factor)) {
    DenseSource(x_.factors[f].points, factor.formula)
        .tiles(z_->factors[f], T{})
        ->evaluate(all_rows(count_).data(), count_, {values.data(), values.cols()});
    return values;
  }
  values.setOnes();
  for (Index j = 0; j < factor.formula.gamma.size(); ++j) {
    const T apart = static_cast<T>(std::exp(-factor.formula.gamma[j]));
    const Vector codes = z_->factors[f].points.col(j);
    for (Index i = 0; i < count_; ++i) {
      const double code = x_.factors[f].points(i, j);
      T* const row = &values(i, 0);
      for (Index k = 0, s = s_; k < s; ++k) row[k] *= codes[k] == code ? T{1} : apart;
    }
  }
  return values;
}

template <class T>
void SumBlock<T>::term_row(const SumKernel::Term& term, Index i, Row& row_out, Index skipped) {
  row_out.setConstant(s_, static_cast<T>(term.amplitude));
  for (Index at = 0; at < static_cast<Index>(term.factors.size()); ++at) {
    if (at != skipped) row_out *= values(term.factors[at]).row(i).head(s_).array();
  }
}

template <class T>
void SumBlock<T>::evaluate(const std::vector<SumKernel::Term>& terms, T* strip_out, Index stride) {
  Eigen::Map<RowMatrix<T>> strip(strip_out, round_up(count_, kBlockRows), stride);
  strip.setZero();
  Row row;
  for (const SumKernel::Term& term : terms) {
    for (Index i = 0; i < count_; ++i) {
      term_row(term, i, row);
      strip.row(i).head(s_).array() += row;
    }
  }
}

template <>
Vector SumBlock<double>::differentiate(const FactorGradients& factors, const RowMatrix<double>& g,
                                       RowMatrix<double>& gradients_out) {
  const SumKernel& kernel = *kernel_;
  const Index terms = kernel.terms.size();
  RowMatrix<double> by_feature = RowMatrix<double>::Zero(count_, kernel.features.size());
  Vector parameter_sum = Vector::Zero(kernel.parameters());
  Row row;
  // A parameter that treats rows and landmarks alike acts half through each.
  for (Index i = 0; i < count_; ++i) {
    for (Index t = 0; t < terms; ++t) {
      term_row(kernel.terms[t], i, row);
      parameter_sum[t] += (row * g.row(i).head(s_).array()).sum() / 2;
    }
  }

  pull_.resize(kGradientRows, width_ + Lanes<double>::width);
  for (Index f = 0; f < static_cast<Index>(factors.size()); ++f) {
    const SumKernel::Factor& factor = kernel.factors[f];
    if (factor.documents) continue;
    const RowMatrix<double>& x = x_.factors[f].points;
    const auto own = factors[f] ? factors[f]->on(x) : nullptr;
    Vector log_gamma = Vector::Zero(x.cols());
    RowMatrix<double> gradients = RowMatrix<double>::Zero(count_, x.cols());
    const Indices rows = all_rows(count_);
    for (Index start = 0; start < count_; start += kGradientRows) {
      const Index size = std::min(kGradientRows, count_ - start);
      pull_.topRows(round_up(size, kBlockRows)).setZero();
      for (Index i = 0; i < size; ++i) {
        for (const SumKernel::Term& term : kernel.terms) {
          for (Index at = 0; at < static_cast<Index>(term.factors.size()); ++at) {
            if (term.factors[at] != f) continue;
            term_row(term, start + i, row, at);
            pull_.row(i).head(s_).array() += row * g.row(start + i).head(s_).array();
          }
        }
      }
      if (own) {
        log_gamma += own->evaluate(&rows[start], size, pull_, gradients.middleRows(start, size));
        continue;
      }
      for (Index j = 0; j < x.cols(); ++j) {
        const Row codes = z_->factors[f].points.col(j);
        for (Index i = 0; i < size; ++i) {
          row = pull_.row(i).head(s_).array() * values(f).row(start + i).head(s_).array();
          log_gamma[j] -=
              factor.formula.gamma[j] / 2 * (codes != x(start + i, j)).select(row, 0.0).sum();
        }
      }
    }
    parameter_sum.segment(kernel.first_gamma(f), x.cols()) += log_gamma;
    for (Index j = 0; j < x.cols(); ++j) by_feature.col(factor.features[j]) += gradients.col(j);
  }

  const Index periods = kernel.first_period();
  gradients_out.setZero(count_, x_.points.cols());
  for (Index j = 0; j < by_feature.cols(); ++j) {
    const Feature& feature = kernel.features[j];
    for (Index i = 0; i < count_ && feature.kind != Feature::Kind::level; ++i) {
      const double x = x_.points(i, feature.column),
                   derivative = by_feature(i, j) * feature.at(x).derivative;
      gradients_out(i, feature.column) += derivative;
      if (feature.kind == Feature::Kind::wave && !std::isnan(x))
        parameter_sum[periods + j] -= x * derivative;
    }
  }
  return parameter_sum;
}

template void SumBlock<float>::load(const SumKernel&, const Mapped&, RowMatrix<double>);
template void SumBlock<double>::load(const SumKernel&, const Mapped&, RowMatrix<double>);
template void SumBlock<float>::evaluate(const std::vector<SumKernel::Term>&, float*, Index);
template void SumBlock<double>::evaluate(const std::vector<SumKernel::Term>&, double*, Index);

}  // namespace kernpress
