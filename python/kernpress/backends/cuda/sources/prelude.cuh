// What every program starts with, after kernels/formulas.hpp. Each is compiled for one kernel and
// one precision, which arrive as the macros in capitals.

using Index = long long;
using T = SCALAR;
using kernpress::formulas::Measure;

// The formulas' number type. With a bare float, their constants would make every step a double one.
struct Real {
  T v;

  template <class Number>
  Real(Number value) : v(static_cast<T>(value)) {}

  friend Real operator+(Real a, Real b) { return a.v + b.v; }
  friend Real operator-(Real a, Real b) { return a.v - b.v; }
  friend Real operator*(Real a, Real b) { return a.v * b.v; }
  friend Real operator/(Real a, Real b) { return a.v / b.v; }
  friend Real min(Real a, Real b) { return fmin(a.v, b.v); }
  friend Real max(Real a, Real b) { return fmax(a.v, b.v); }
  friend Real sqrt(Real a) { return sqrt(a.v); }
  friend Real half_power(Real x) { return exp2(-x.v); }

  friend Real versine_angle(Real u) {
    const T acute = 2 * asin(sqrt(fmin(u.v, 2 - u.v) / 2));
    return u.v > 1 ? static_cast<T>(kernpress::formulas::kPi) - acute : acute;
  }
};

template <int FormulaIndex, class First, class... Rest>
constexpr auto formula_at(kernpress::formulas::List<First, Rest...>) {
  if constexpr (FormulaIndex == 0) {
    return First{};
  } else {
    return formula_at<FormulaIndex - 1>(kernpress::formulas::List<Rest...>{});
  }
}

using Formula = decltype(formula_at<FORMULA>(kernpress::formulas::All{}));

template <class F, class = void>
constexpr bool needs_differences = false;
template <class F>
constexpr bool needs_differences<F, decltype(void(F::needs_differences))> = true;

constexpr bool kAbsolute = Formula::measure == Measure::absolute_distance;
constexpr bool kChord = Formula::measure == Measure::squared_chord;
constexpr bool kSquared = Formula::measure == Measure::squared_distance || kChord;
constexpr bool kCanExpand = kSquared && !kChord && !needs_differences<Formula>;
// ‖x‖² + ‖z‖² − 2x·z is off by about ‖z‖² roundings where the kernel is not tiny.
constexpr T kLargestExpandedNorm = 64;

// A point's `norm` is its length before projection for squared_chord, and else its squared length.
inline T with_lengths(Real value, T norm, T other_norm) {
  return kChord ? value.v * (norm * other_norm) : value.v;
}

inline T value_at(T measure, T norm, T other_norm) {
  return with_lengths(Formula::value(Real(measure), {DEGREE, COEF0, DEPTH}), norm, other_norm);
}

inline T derivative_at(T measure, T norm, T other_norm) {
  return with_lengths(Formula::derivative(Real(measure), {DEGREE, COEF0, DEPTH}), norm, other_norm);
}

inline T add_column(T sum, T x, T z) {
  if constexpr (kSquared) return fma(x - z, x - z, sum);
  return kAbsolute ? sum + fabs(x - z) : fma(x, z, sum);
}

inline Index thread_index() { return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x; }
