// The full-scale approximation P = VVᵀ + (GᵀG)⁻¹ of K + diag(noise), as a preconditioner (Gyger,
// Furrer and Sigrist, 2025).
//
// VVᵀ is the Nyström approximation on r landmarks. G = D^(−1/2)·L⁻¹ is the sparse inverse LDLᵀ
// factor of what that leaves, with each cell of rows conditioned on its neighbours alone (Vecchia's
// approximation, by blocks). With U = GV, Woodbury's identity gives P⁻¹ = Gᵀ(I + UUᵀ)⁻¹G.
#pragma once

#include "kernpress/kernels/kernel.hpp"
#include "kernpress/solve/neighbourhoods.hpp"

namespace kernpress {

class FullScale {
 public:
  // A function in the landmarks' span.
  struct Projection {
    Matrix coefficients;  // (r+1)×k, the intercept last
    Matrix values;        // at the rows
  };

  virtual ~FullScale() = default;

  // Comes before the rest. With m rows in a cell and its neighbours, it takes about
  // n(2r² + 6mr + 3m²) flops.
  virtual void factor(const Vector& noise) = 0;

  // P⁻¹v, for v (n×k).
  virtual Matrix solve(const Matrix& v) const = 0;
  // The diagonal of P⁻¹, for about half the work of factor().
  virtual Vector inverse_diagonal() const = 0;
  // The ridge fit of v on the landmarks.
  virtual Projection project(const Matrix& v) const = 0;
  // D: each row's variance given the function at the landmarks and the targets of its neighbours.
  virtual const Vector& variances() const = 0;
  virtual double log_determinant() const = 0;
};

// It takes nr² flops, and will hold n(r + m) numbers of that precision. The projection has an
// intercept, with the prior deviation `constant`.
std::unique_ptr<FullScale> full_scale(const Table& table, const Landmarks& landmarks,
                                      Neighbourhoods neighbourhoods, double constant,
                                      Precision precision);

}  // namespace kernpress
