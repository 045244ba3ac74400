// Kernel ridge regression with every row a landmark, in memory linear in n: conjugate gradients on
// (K + alpha·Ω⁻¹)a + b = y and Σa = 0, with one pass over half of K for each iteration.
#pragma once

#include "kernpress/linalg/conjugate_gradients.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/solve/full_scale.hpp"
#include "kernpress/solve/solution.hpp"

namespace kernpress {

// At most that many distinct rows, of which each prefix is a sample too.
using DrawRows = std::function<Indices(Index)>;

class AllRowsSolver {
 public:
  // `rows` run the passes. `local` are the same rows in this process's memory, where the
  // preconditioner is built and applied. Both are borrowed.
  AllRowsSolver(const Rows& rows, const LocalRows& local, DrawRows draw,
                const SolveOptions& options);

  // The rows' own weights and targets are not used. A row of weight 0 is held out, and is still
  // fitted. Each call starts from the last one's solution, and keeps its preconditioner if it can.
  Solution solve(const Vector& alphas, const Vector& weights, const Matrix& targets);

  // After a solve with one alpha: the dual coefficients, and about each row's variance given all
  // the others. Without its own target, its fitted value would be less by their product.
  std::pair<Matrix, Vector> leave_one_out() const;
  // Makes later preconditioners accurate enough that those variances can calibrate error bars.
  void enlarge_cells();

 private:
  // Outputs that share their noise, alpha/weight.
  struct System {
    Matrix y;
    Vector noise;
  };
  // A model, and how far it is from the solution.
  struct Estimate {
    Matrix coefficients, fitted, error;
    Eigen::ArrayXd scale;  // the weighted squares that the error's are compared with
  };
  // Why to start again from the present iterate.
  enum class Remedy { none, float64_passes, float64_factors, larger_cells };
  struct Round {
    Estimate best;
    Remedy remedy = Remedy::none;
    std::vector<double> distances = {};  // the largest of the outputs', by iteration
  };

  Vector compute_noise(double alpha, const Vector& weights) const;
  Estimate solve_system(const System& system, const Indices& outputs);
  void update_cache(const Vector& noise);
  void build_preconditioner(const Vector& noise);
  void precondition(const Vector& noise);
  Iterate warm_start(const System& system, const Indices& outputs) const;
  Round run_cg(const System& system, int iterations, Iterate& iterate);
  Estimate estimate(const System& system, const Iterate& iterate, const Matrix& step) const;
  Remedy diagnose(const System& system, const Matrix& a, const Round& round, int iterations) const;
  bool float32_suffices(const System& system, const Matrix& a, const Eigen::ArrayXd& scale) const;
  Matrix gram_product(const Matrix& v) const {
    return (caching_rows_ ? *caching_rows_ : rows_).gram_product(v, pass_precision_);
  }
  bool may_widen_passes() const {
    return pass_precision_ == Precision::float32 && !options_.precision;
  }
  Matrix centred(const Matrix& r) const { return r.rowwise() - spread_.transpose().lazyProduct(r); }

  const Rows& rows_;
  std::unique_ptr<Rows> caching_rows_;  // the same rows, for products with K alone; or null
  bool is_cache_compact_ = false;
  const LocalRows& local_;
  DrawRows draw_;
  SolveOptions options_;
  Vector diagonal_;
  double typical_;  // its mean, or 1
  Precision pass_precision_, factor_precision_;

  Index cell_size_;
  Indices landmarks_;
  std::unique_ptr<FullScale> preconditioner_;
  Vector factored_noise_;
  Vector spread_;  // P⁻¹1 over its sum, which gives a residual's intercept; or zero
  double spread_sum_ = 0;

  Matrix last_, last_product_;  // a and Ka
  SolveReport report_;
};

}  // namespace kernpress
