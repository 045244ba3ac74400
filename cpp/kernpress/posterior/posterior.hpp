// The Gaussian process whose posterior mean is a ridge fit, for one alpha, in units of the signal
// variance. Among n queries with kernel matrix K, its covariance is K − EᵀE + OᵀO:
//
//   EᵀE is the part of K that the landmarks explain;
//   OᵀO is the covariance due to the parameters: the intercept and, in a Nyström model, the
//       coefficients.
#pragma once

#include "kernpress/passes/table.hpp"

namespace kernpress {

struct CovarianceFactors {
  Matrix explained;   // E (s×n)
  Matrix parametric;  // O, with a column for each query
};

class Posterior {
 public:
  virtual ~Posterior() = default;

  // E and O, in O(s²) for each query.
  virtual CovarianceFactors compute_covariance_factors(const Table& queries,
                                                       const Landmarks& landmarks) const = 0;

  // The log-determinant term of the marginal likelihood. Each subclass gives the formula.
  virtual double compute_log_determinant() const = 0;

  // The coefficients ((s+1)×k, the intercept last) for right-hand sides that each subclass defines.
  virtual Matrix solve(const Matrix& sides) const = 0;
};

// The diagonals of K − EᵀE and of OᵀO, as the columns of an n×2 matrix. The first is raised by
// the rounding error that a factorisation of K adds to its diagonal.
Matrix compute_variance_parts(const Table& queries, const CovarianceFactors& factors);

// The same for any number of queries, with E and O held for one block of them at a time.
Matrix compute_variance_parts(const Table& queries, const Landmarks& landmarks,
                              const Posterior& posterior);

}  // namespace kernpress
