// Inner products of sparse documents, by an inverted index. A row names its document by an index,
// and any other number stands for an empty document.
#pragma once

#include <algorithm>

#include "kernpress/kernels/sparse_points.hpp"

namespace kernpress {

// Calls visit(ngram, value) for each entry of the document with this index.
template <class Visit>
void for_ngrams(const SparsePoints& documents, double index, const Visit& visit) {
  if (index >= 0 && index < documents.rows) documents.for_entries(static_cast<Index>(index), visit);
}

// For each n-gram, the landmarks whose documents contain it. A product costs one multiply-add for
// each n-gram that the two documents share.
class Postings {
 public:
  // `indices` (s×1) are the landmarks' documents.
  Postings(const SparsePoints& documents, const RowMatrix<double>& indices)
      : s_(indices.rows()), starts_(documents.cols + 1) {
    for (Index j = 0; j < s_; ++j)
      for_ngrams(documents, indices(j, 0), [&](Index g, double) { ++starts_[g + 1]; });
    for (Index g = 0; g < documents.cols; ++g)
      starts_[g + 1] = starts_[g] + (kDenseSpeedup * starts_[g + 1] > s_ ? s_ : starts_[g + 1]);
    landmarks_.resize(starts_.back());
    values_.resize(starts_.back());
    Indices ends = starts_;
    for (Index j = 0; j < s_; ++j) {
      for_ngrams(documents, indices(j, 0), [&](Index g, double value) {
        const Index at = is_dense(g) ? starts_[g] + j : ends[g]++;
        landmarks_[at] = static_cast<std::int32_t>(j);
        values_[at] = value;
      });
    }
  }

  // Writes the products (s) of one document with the landmarks'.
  void compute_products(const SparsePoints& documents, double index, double* products_out) const {
    const Index s = s_;
    std::fill_n(products_out, s, 0.0);
    for_ngrams(documents, index, [&](Index g, double value) {
      const double* const values = values_.data() + starts_[g];
      const std::int32_t* const landmarks = landmarks_.data() + starts_[g];
      if (is_dense(g)) {
        for (Index j = 0; j < s; ++j) products_out[j] += value * values[j];
        return;
      }
      for (Index at = 0, size = starts_[g + 1] - starts_[g]; at < size; ++at)
        products_out[landmarks[at]] += value * values[at];
    });
  }

 private:
  // A contiguous loop is about this much faster than a scattered one, so an n-gram that more than
  // one in so many landmarks contain stores its zeros too.
  static constexpr Index kDenseSpeedup = 4;

  bool is_dense(Index ngram) const { return starts_[ngram + 1] - starts_[ngram] == s_; }

  Index s_;
  Indices starts_;
  std::vector<std::int32_t> landmarks_;
  std::vector<double> values_;
};

}  // namespace kernpress
