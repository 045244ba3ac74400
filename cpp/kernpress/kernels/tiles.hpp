// Where kernel values come from. Passes see only these interfaces.
#pragma once

#include <memory>

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/landmarks.hpp"
#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

// What to do with the values of some rows: store them, multiply them by a vector, or both. Both
// arrays are padded to whole register blocks, kBlockRows by Lanes<T>::panel.
template <class T>
struct TileOutputs {
  T* strip = nullptr;  // row-major; its padding is left finite
  Index stride = 0;
  const T* coefficients = nullptr;  // padded with zeros
  double* products = nullptr;       // one per row
};

// The kernel between a source's rows and fixed landmarks. Shared by threads.
template <class T>
class Tiles {
 public:
  virtual ~Tiles() = default;

  virtual void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const = 0;

  // The fewest rows, a multiple of kBlockRows, that repay a call: more than one block if the
  // landmarks outgrow the cache, or the call itself is expensive.
  virtual Index min_rows() const { return kBlockRows; }
};

// Derivatives of Σⱼ gᵢⱼ·k(xᵢ, zⱼ) with respect to the rows xᵢ, for fixed landmarks zⱼ.
class RowGradients {
 public:
  virtual ~RowGradients() = default;

  // The same for other rows, without packing the landmarks again.
  virtual std::unique_ptr<RowGradients> on(const DensePoints& points) const = 0;

  // `g` is padded like a strip, with zeros, and is overwritten. Writes the gradients (count×d), and
  // returns the part of the gradient in the parameters that acts through the rows: a named kernel's
  // log gammas, or those that a SumKernel lists.
  virtual Vector evaluate(const Index* rows, Index count, RowMatrix<double>& g,
                          Eigen::Ref<RowMatrix<double>> gradients_out) const = 0;
};

// Rows together with a kernel.
class TileSource {
 public:
  virtual ~TileSource() = default;

  virtual Index rows() const = 0;
  // The cost of one kernel value, in multiply-adds.
  virtual double entry_cost() const = 0;

  // The second argument only selects the precision.
  virtual std::unique_ptr<Tiles<float>> tiles(const Landmarks& landmarks, float) const = 0;
  virtual std::unique_ptr<Tiles<double>> tiles(const Landmarks& landmarks, double) const = 0;

  virtual std::unique_ptr<RowGradients> gradients(const Landmarks& landmarks) const = 0;

  virtual void diagonal(const Index* rows, Index count, double* values_out) const = 0;
  // Hashes of the rows' content: equal rows have equal fingerprints.
  virtual void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const = 0;
  virtual Landmarks gather(const Indices& rows) const = 0;
  // The source whose rows are the landmarks, which must outlive it.
  virtual std::shared_ptr<TileSource> over(const Landmarks& landmarks) const = 0;
};

}  // namespace kernpress
