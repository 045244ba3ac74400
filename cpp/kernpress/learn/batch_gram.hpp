// The kernel matrix of a batch of rows under a sum of fusable terms, and its derivatives in the
// sum's parameters. Only the lower triangle is computed.
#pragma once

#include "kernpress/kernels/packed_term.hpp"
#include "kernpress/learn/sparse_coordinates.hpp"
#include "kernpress/linalg/buffer.hpp"

namespace kernpress::fused {

template <class T>
class BatchGram {
 public:
  // `kernel` must outlive this.
  BatchGram(const SumKernel& kernel, const DensePoints& points, const Indices& rows);

  // A zero matrix for n rows, with the padding that the functions below need.
  Eigen::MatrixX<T> create_padded_matrix() const;
  // Adds K to the lower triangle of `gram`, and keeps the distances for `differentiate`.
  void evaluate(Eigen::MatrixX<T>& gram);
  // Returns Σᵢⱼ weightsᵢⱼ·∂Kᵢⱼ/∂θ for each of the kernel's parameters θ. `weights` must be zero
  // above its diagonal and in its padding.
  Vector differentiate(const Eigen::MatrixX<T>& weights) const;

 private:
  struct Term {
    SparseCoordinates<T> sparse;
    PackedTerm<T> packed;  // the rest of the term
    typename PackedTerm<T>::Records records;
    std::vector<T> period_derivatives;  // of each wave coordinate in its log period, by row
  };

  // The rows from 0 to this have entries in the lower triangle beside the panel's landmarks.
  Index count_rows(Index panel) const;
  Panel<T>* get_distances(Index term, Index panel) const;
  void differentiate_term(Index term, Index panel, const Eigen::MatrixX<T>& weights,
                          Vector& gradient) const;

  const SumKernel& kernel_;
  Index row_count_, panel_count_;
  std::vector<Term> terms_;
  Buffer<Panel<T>> distances_;
};

}  // namespace kernpress::fused
