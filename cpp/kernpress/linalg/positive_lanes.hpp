// A faster square root for the Matérn formulas.
#pragma once

#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

// Lanes of positive normal numbers, whose square root avoids AVX-512's divider. That takes 20 to
// 30 cycles a vector, which is more than all the rest of a Matérn formula.
template <class T, int N>
struct PositiveLanes : Lanes<T, N> {
  using Base = Lanes<T, N>;
  PositiveLanes(const Base& lanes) : Base(lanes) {}

#ifdef __AVX512F__
  // Goldschmidt's iteration, which doubles the 14 correct bits of the estimate in each step.
  friend Base sqrt(PositiveLanes m) {
    Base reciprocal;
    KERNPRESS_UNROLL
    for (int i = 0; i < N; ++i) {
      if constexpr (Base::single) {
        reciprocal.v[i] = _mm512_rsqrt14_ps(m.v[i]);
      } else {
        reciprocal.v[i] = _mm512_rsqrt14_pd(m.v[i]);
      }
    }
    Base root = m * reciprocal, half_reciprocal = 0.5 * reciprocal;
    if constexpr (!Base::single) {
      const Base error = 0.5 - root * half_reciprocal;
      root = root + root * error;
      half_reciprocal = half_reciprocal + half_reciprocal * error;
    }
    return root + root * (0.5 - root * half_reciprocal);
  }
#endif
};

// Raises zero, and the slightly negative results of rounding, to the smallest normal number.
template <class T, int N>
PositiveLanes<T, N> to_positive(const Lanes<T, N>& m) {
  return max(m, std::numeric_limits<T>::min());
}

}  // namespace kernpress
