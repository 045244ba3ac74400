#include "kernpress/solve/exact.hpp"

#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/passes/products.hpp"
#include "kernpress/solve/leave_one_out.hpp"

namespace kernpress {
namespace {

// A stable factorisation leaves far less; more means that rounding errors exceed the ridge.
constexpr double kMaxResidual = 1e-2;

// Landmarks for which rows are prepared at once. Fewer would skip more of K's upper triangle.
constexpr Index kLowerGramRows = 4 * kTile;

// K, and the last factor RRᵀ of K + diag(ridge).
class GramSystem {
 public:
  virtual ~GramSystem() = default;
  virtual Matrix multiply(const Matrix& v) const = 0;
  [[nodiscard]] virtual bool factor(const Vector& ridge) = 0;
  virtual Matrix solve_root(const Matrix& v, bool transposed) const = 0;
  // The last `count` entries of the diagonal of (RRᵀ)⁻¹.
  virtual Vector compute_inverse_diagonal(Index count) const = 0;
};

class Float64System final : public GramSystem {
 public:
  Float64System(const Algebra& algebra, Square gram) : algebra_(algebra), gram_(std::move(gram)) {}

  Matrix multiply(const Matrix& v) const override { return algebra_.multiply(gram_, v); }
  bool factor(const Vector& ridge) override {
    factor_ = nullptr;
    factor_ = factor_semidefinite(algebra_, gram_, 0, nullptr, ridge).factor;
    return true;
  }
  Matrix solve_root(const Matrix& v, bool transposed) const override {
    return algebra_.solve_root(factor_, v, transposed);
  }
  Vector compute_inverse_diagonal(Index count) const override {
    return algebra_.inverse_diagonal(factor_, count);
  }
  const Square& get_factor() const { return factor_; }

 private:
  const Algebra& algebra_;
  Square gram_, factor_;
};

// It stores only the factor, and computes K again for a product.
class Float32System final : public GramSystem {
 public:
  explicit Float32System(const Table& table)
      : table_(table),
        stride_(round_up(table.size(), 2 * kCacheLine / sizeof(float)) +
                kCacheLine / sizeof(float)),
        storage_(allocate<float>(stride_ * table.size())),
        factor_(storage_.get(), table.size(), table.size(), stride_) {}

  Matrix multiply(const Matrix& v) const override {
    return gram_product(table_, v, Precision::float32);
  }
  bool factor(const Vector& ridge) override {
    const Index n = table_.size();
    for (Index first = 0; first < n; first += kLowerGramRows) {
      const Index count = std::min(kLowerGramRows, n - first);
      kernel_matrix(table_.subset(all_rows(first + count)),
                    table_.source->gather(table_.source_rows(first, count)), &factor_(first, 0),
                    stride_);
    }
    for (Index i = 0; i < n; ++i) factor_(i, i) += ridge[i];
    return factor_ldlt<float>(factor_);
  }
  Matrix solve_root(const Matrix& v, bool transposed) const override {
    Eigen::MatrixXf solution = v.cast<float>();
    (transposed ? solve_root_transposed<float> : kernpress::solve_root<float>)(factor_, solution);
    return solution.cast<double>();
  }
  Vector compute_inverse_diagonal(Index count) const override {
    return InverseRoot<float>(factor_.bottomRightCorner(count, count))
        .compute_inverse_diagonal()
        .cast<double>();
  }

 private:
  const Table& table_;
  Index stride_;  // an odd number of cache lines
  Buffer<float> storage_;
  Eigen::Map<Eigen::MatrixXf, Eigen::Unaligned, Eigen::OuterStride<>> factor_;
};

// With A = K + alpha·Ω⁻¹, the coefficients are a = Py for P = A⁻¹ − qqᵀ/Σq and q = A⁻¹1.
// Returns nothing if a factorisation fails.
std::optional<Solution> solve_system(const Rows& rows, GramSystem& system, const Vector& alphas,
                                     bool intercept, Index leave_one_out_count,
                                     SolveReport report) {
  const Index n = rows.size(), count = std::clamp<Index>(leave_one_out_count, 0, n);
  Matrix coefficients = Matrix::Zero(n + 1, rows.outputs()), precisions(count, rows.outputs());
  const Matrix targets = rows.targets();
  for (const auto& [alpha, outputs] : group_by_alpha(alphas, rows.outputs())) {
    const Vector ridge = alpha * rows.weights().cwiseInverse();
    if (!report.timed("factor", [&] { return system.factor(ridge); })) return std::nullopt;
    Matrix y = targets(every, outputs);
    Vector intercept_direction = Vector::Zero(n);  // q/√Σq
    if (intercept) {
      const Matrix whitened_ones = system.solve_root(Vector::Ones(n), false);
      intercept_direction = system.solve_root(whitened_ones / whitened_ones.norm(), true);
      for (Index j = 0; j < y.cols(); ++j)
        y.col(j).array() -= coefficients(n, outputs[j]) =
            intercept_direction.dot(y.col(j)) / whitened_ones.norm();
    }
    const Matrix a = system.solve_root(system.solve_root(y, false), true);
    for (Index j = 0; j < y.cols(); ++j) coefficients.col(outputs[j]).head(n) = a.col(j);
    if (count) {
      const Vector diagonal = system.compute_inverse_diagonal(count);
      const Vector row_precisions = (diagonal - intercept_direction.tail(count).cwiseAbs2())
                                        .cwiseMax(kMinRelativeDifference * diagonal);
      for (Index output : outputs) precisions.col(output) = row_precisions;
    }
    const Matrix error = system.multiply(a) + ridge.asDiagonal() * a - y;
    if (y.norm() > 0) report.residual = std::max(report.residual, error.norm() / y.norm());
  }
  report.converged = report.residual <= kMaxResidual;
  Solution solution{std::move(coefficients), report};
  solution.precisions = std::move(precisions);
  return solution;
}

}  // namespace

Solution solve_exact(const Rows& rows, const Algebra& algebra, const Vector& alphas, bool intercept,
                     Index leave_one_out_count) {
  SolveReport report{"exact"};
  Float64System system(
      algebra, report.timed("gram", [&] { return rows.gram(rows.gather(all_rows(rows.size()))); }));
  Solution solution = *solve_system(rows, system, alphas, intercept, leave_one_out_count, report);
  if (group_by_alpha(alphas, rows.outputs()).size() == 1) solution.factor = system.get_factor();
  return solution;
}

std::optional<Solution> solve_exact_in_float32(const LocalRows& rows, const Vector& alphas,
                                               bool intercept, Index leave_one_out_count,
                                               double tolerance) {
  SolveReport report{"exact"};
  report.precision = Precision::float32;
  Float32System system(rows.table());
  const auto solution = solve_system(rows, system, alphas, intercept, leave_one_out_count, report);
  const bool is_accurate =
      solution && solution->coefficients.allFinite() && solution->report.residual <= tolerance;
  return is_accurate ? solution : std::nullopt;
}

}  // namespace kernpress
