// SIMD registers of floats or doubles, with the functions that the formulas need.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernpress/linalg/types.hpp"

#ifdef __SSE2__
#include <immintrin.h>
#endif

// Register blocks only stay in registers if every loop over them is unrolled.
#define KERNPRESS_UNROLL _Pragma("GCC unroll 24")

namespace kernpress {

// A register block is kBlockRows rows by kPanelVectors vectors: three quarters of the registers.
constexpr int kBlockRows = 6;
#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kPanelVectors = 4;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kPanelVectors = 2;
#else
constexpr int kVectorBytes = 16, kPanelVectors = 2;
#endif

// An operation on N registers is N independent instructions in a row. A formula is one long chain
// of dependent ones, which alone would leave the processor waiting.
template <class T, int N = 1>
struct Lanes {
  static constexpr bool single = std::is_same_v<T, float>;
  // The lanes of one register, and of a row of a register block.
  static constexpr int width = kVectorBytes / sizeof(T), panel = width * kPanelVectors;
  using Word = std::conditional_t<single, std::uint32_t, std::uint64_t>;
  typedef T Native __attribute__((vector_size(kVectorBytes)));
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  typedef Word Bits __attribute__((vector_size(kVectorBytes)));

  Native v[N];

// Returns the Lanes whose register i is this expression.
#define KERNPRESS_EACH(...)                                               \
  Lanes each;                                                             \
  KERNPRESS_UNROLL for (int i = 0; i < N; ++i) each.v[i] = (__VA_ARGS__); \
  return each

  Lanes() = default;
  template <class Scalar, class = std::enable_if_t<std::is_arithmetic_v<Scalar>>>
  Lanes(Scalar value) {
    KERNPRESS_UNROLL
    for (int i = 0; i < N; ++i) v[i] = static_cast<T>(value) - Native{};
  }

  static Lanes load(const T* from) {
    KERNPRESS_EACH(*reinterpret_cast<const Unaligned*>(from + i * width));
  }
  void store(T* to) const {
    KERNPRESS_UNROLL
    for (int i = 0; i < N; ++i) *reinterpret_cast<Unaligned*>(to + i * width) = v[i];
  }

  // to[0..width) += each register's lanes, in float64.
  void add_to(double* to) const {
    typedef double Wide __attribute__((vector_size(8 * width), aligned(8)));
    for (int i = 0; i < N; ++i) *reinterpret_cast<Wide*>(to) += __builtin_convertvector(v[i], Wide);
  }

  T sum() const {
    T total = 0;
    for (int i = 0; i < N * width; ++i) total += v[i / width][i % width];
    return total;
  }

  // sum + the products of each pair of registers.
  friend Lanes<T> add_products(Lanes<T> sum, Lanes a, Lanes b) {
    Native products = a.v[0] * b.v[0];
    KERNPRESS_UNROLL
    for (int i = 1; i < N; ++i) products += a.v[i] * b.v[i];
    sum.v[0] += products;
    return sum;
  }

  friend Lanes operator+(Lanes a, Lanes b) { KERNPRESS_EACH(a.v[i] + b.v[i]); }
  friend Lanes operator-(Lanes a, Lanes b) { KERNPRESS_EACH(a.v[i] - b.v[i]); }
  friend Lanes operator*(Lanes a, Lanes b) { KERNPRESS_EACH(a.v[i] * b.v[i]); }
  friend Lanes operator/(Lanes a, Lanes b) { KERNPRESS_EACH(a.v[i] / b.v[i]); }
  friend Lanes abs(Lanes a) { KERNPRESS_EACH(Native(Bits(a.v[i]) & (~Word{0} >> 1))); }

  friend Lanes sign(Lanes a) { return where_less(0, a, 1, where_less(a, 0, -1, 0)); }

#if defined(__AVX512F__)
#define KERNPRESS_X86(name, ...)                             \
  if constexpr (single) {                                    \
    KERNPRESS_EACH(Native(_mm512_##name##_ps(__VA_ARGS__))); \
  } else {                                                   \
    KERNPRESS_EACH(Native(_mm512_##name##_pd(__VA_ARGS__))); \
  }
#elif defined(__AVX2__)
#define KERNPRESS_X86(name, ...)                             \
  if constexpr (single) {                                    \
    KERNPRESS_EACH(Native(_mm256_##name##_ps(__VA_ARGS__))); \
  } else {                                                   \
    KERNPRESS_EACH(Native(_mm256_##name##_pd(__VA_ARGS__))); \
  }
#elif defined(__SSE2__)
#define KERNPRESS_X86(name, ...)                          \
  if constexpr (single) {                                 \
    KERNPRESS_EACH(Native(_mm_##name##_ps(__VA_ARGS__))); \
  } else {                                                \
    KERNPRESS_EACH(Native(_mm_##name##_pd(__VA_ARGS__))); \
  }
#endif

#ifdef KERNPRESS_X86
  friend Lanes min(Lanes a, Lanes b) { KERNPRESS_X86(min, a.v[i], b.v[i]); }
  friend Lanes max(Lanes a, Lanes b) { KERNPRESS_X86(max, a.v[i], b.v[i]); }
  friend Lanes sqrt(Lanes a) { KERNPRESS_X86(sqrt, a.v[i]); }
#else
  friend Lanes min(Lanes a, Lanes b) { return where_less(a, b, a, b); }
  friend Lanes max(Lanes a, Lanes b) { return where_less(b, a, a, b); }
  friend Lanes sqrt(Lanes a) {
    for (Native& each : a.v) {
      for (int i = 0; i < width; ++i) each[i] = std::sqrt(each[i]);
    }
    return a;
  }
#endif

  // 2⁻ˣ for x ≥ 0, underflowing to zero.
  friend Lanes half_power(Lanes x) {
#ifdef __AVX512F__
    if constexpr (!single) return half_power_by_table(x);
    const Lanes fraction = nearest_remainder(x);
    return times_power_of_two(half_power_near_zero(fraction), fraction - x);
#else
    constexpr int mantissa = std::numeric_limits<T>::digits - 1;
    constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
    // Subtracting from this rounds x, and leaves the exponent field of 2⁻ˣ in the low bits.
    const Lanes rounder = 1.5 * (Word{1} << mantissa) + bias;
    x = min(x, bias);
    const Lanes rounded = rounder - x, power = half_power_near_zero(x - (rounder - rounded));
    KERNPRESS_EACH(power.v[i] * Native(Bits(rounded.v[i]) << mantissa));
#endif
  }

  // arccos(1 − u) for 0 ≤ u ≤ 2.
  friend Lanes versine_angle(Lanes u) {
    // Chebyshev interpolants of arccos(1 − w)/√w on [0, 1]: errors 3e-8 and 3e-17.
    static constexpr double kSingle[] = {
        0.001211737769810765, -0.0019906429602384126, 0.003338417011053371, 0.0014788598231931453,
        0.00821673096263844,  0.026474482500567432,   0.11785316670023775,  1.4142135464083156};
    static constexpr double kDouble[] = {
        4.797541033020616e-06,  -3.537835495282187e-05,  0.00012425167869548127,
        -0.0002688464467735859, 0.0004006882818589302,   -0.00043000945159494793,
        0.0003480987471498245,  -0.00020499919349473681, 0.00010871230018361807,
        -7.185800992367848e-06, 7.287068257137792e-05,   0.00015250797182385684,
        0.0003837000361256815,  0.0009886937064591983,   0.0026854115429505864,
        0.007891816687096197,   0.026516504295916166,    0.11785113019774604,
        1.4142135623730951};
    const Lanes w = min(u, 2 - u);
    const Lanes acute = sqrt(w) * (single ? horner(kSingle, w) : horner(kDouble, w));
    return where_less(1, u, 3.141592653589793 - acute, acute);
  }

 private:
  static Lanes where_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
    KERNPRESS_EACH(a.v[i] < b.v[i] ? yes.v[i] : no.v[i]);
  }

  template <int Terms>
  static Lanes horner(const double (&coefficients)[Terms], Lanes x) {
    Lanes sum = coefficients[0];
    KERNPRESS_UNROLL
    for (int i = 1; i < Terms; ++i) sum = sum * x + coefficients[i];
    return sum;
  }

  // Polynomial fits of 2⁻ᶠ on [−½, ½], exact at zero: relative errors 9e-8 and 1e-17.
  static Lanes half_power_near_zero(Lanes f) {
    static constexpr double kSingle[] = {-0.0013264727392510265, 0.009671512884808497,
                                         -0.05550733745030739,   0.24022242081613324,
                                         -0.6931469775968195,    1};
    static constexpr double kDouble[] = {
        -4.4549605981865186e-10, 7.072585949269223e-09,  -1.0178062445845774e-07,
        1.321544258792169e-06,   -1.525273382983612e-05, 0.0001540353044173605,
        -0.0013333558146416936,  0.009618129107606888,   -0.0555041086648216,
        0.24022650695910097,     -0.6931471805599453,    1};
    return single ? horner(kSingle, f) : horner(kDouble, f);
  }

#ifdef __AVX512F__
  // Two registers hold 2^(i/16), which halves the polynomial that float64 needs.
  static Lanes half_power_by_table(Lanes x) {
    static constexpr double kTable[] = {1.0,
                                        1.0442737824274138,
                                        1.0905077326652577,
                                        1.1387886347566916,
                                        1.189207115002721,
                                        1.241857812073484,
                                        1.2968395546510096,
                                        1.3542555469368927,
                                        1.4142135623730951,
                                        1.4768261459394993,
                                        1.5422108254079407,
                                        1.6104903319492543,
                                        1.681792830507429,
                                        1.7562521603732995,
                                        1.8340080864093424,
                                        1.9152065613971474};
    static constexpr double kTerms[] = {0.00015403723980749256,
                                        -0.0013333781576784268,
                                        0.009618129106919537,
                                        -0.0555041086566393,
                                        0.24022650695910075,
                                        -0.6931471805599457,
                                        1};
    const Lanes rounder = 0x1.8p48;  // leaves −16x, rounded, in the low bits
    const Lanes rounded = rounder - x, exponent = rounded - rounder;
    return times_power_of_two(horner(kTerms, x + exponent) * look_up(kTable, rounded), exponent);
  }
  static Lanes look_up(const double (&table)[16], Lanes index) {
    const auto halves = Lanes<double, 2>::load(table);
    KERNPRESS_EACH(Native(_mm512_permutex2var_pd(halves.v[0], __m512i(index.v[i]), halves.v[1])));
  }
  static Lanes nearest_remainder(Lanes x) { KERNPRESS_X86(reduce, x.v[i], _MM_FROUND_NO_EXC); }
  static Lanes times_power_of_two(Lanes a, Lanes n) { KERNPRESS_X86(scalef, a.v[i], n.v[i]); }
#endif
#undef KERNPRESS_X86
#undef KERNPRESS_EACH
};

// The sum of every lane of some vectors, in float64.
template <class T>
double total(const Lanes<T>* vectors, int count) {
  Eigen::Array<double, Lanes<T>::width, 1> lanes = decltype(lanes)::Zero();
  for (int i = 0; i < count; ++i) vectors[i].add_to(lanes.data());
  return lanes.sum();
}

}  // namespace kernpress
