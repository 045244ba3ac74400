// A row of kernel values in 16 bits each, evenly spaced between its minimum and its maximum.
//
// Equal values would round alike, and a narrow kernel's are nearly all equal. A pseudo-random
// dither is therefore added before rounding and subtracted afterwards, which makes the errors
// uniform within half a spacing and independent of the values (Schuchman, 1964).
#pragma once

#include <algorithm>
#include <cstring>

#include "kernpress/linalg/lanes.hpp"
#include "kernpress/linalg/random.hpp"

namespace kernpress {

// `width` is a whole number of vectors. `seed` is a random number of the row's own.
struct CompactRow {
  static constexpr float kMaxCode = 65535;
  // The memory of a row in floats: the minimum, the spacing, and then the codes.
  static Index compute_stride(Index width) {
    return 2 + width * sizeof(std::uint16_t) / sizeof(float);
  }

  static void encode(const float* values, Index width, std::uint64_t seed, float* row_out) {
    V minima = V::load(values), maxima = minima;
    for (Index at = 0; at < width; at += V::width)
      minima = min(minima, V::load(values + at)), maxima = max(maxima, V::load(values + at));
    float low = values[0], high = low;
    for (int i = 0; i < V::width; ++i)
      low = std::min(low, minima.v[0][i]), high = std::max(high, maxima.v[0][i]);
    const float spacing = (high - low) / kMaxCode;
    const float inverse = 1 / std::max(spacing, std::numeric_limits<float>::min());
    row_out[0] = low, row_out[1] = spacing;
    const float* const dither = get_dither();
    for (Index at = 0; at < width; at += V::width) {
      const V offsets = V::load(dither + (seed + at) % kDitherPeriod);
      const V steps = min((V::load(values + at) - low) * inverse + offsets, kMaxCode);
      const Codes codes =
          __builtin_convertvector(__builtin_convertvector(steps.v[0], Integers), Codes);
      std::memcpy(row_out + compute_stride(at), &codes, sizeof codes);
    }
  }

  static void decode(const float* row, Index width, std::uint64_t seed, float* values_out) {
    const float spacing = row[1], origin = row[0] + spacing / 2;
    const float* const dither = get_dither();
    for (Index at = 0; at < width; at += V::width) {
      Codes codes;
      std::memcpy(&codes, row + compute_stride(at), sizeof codes);
      V steps;
      steps.v[0] = __builtin_convertvector(__builtin_convertvector(codes, Integers), V::Native);
      const V offsets = V::load(dither + (seed + at) % kDitherPeriod);
      ((steps - offsets) * spacing + origin).store(values_out + at);
    }
  }

 private:
  using V = Lanes<float>;
  typedef std::uint16_t Codes __attribute__((vector_size(2 * V::width)));
  typedef std::int32_t Integers __attribute__((vector_size(4 * V::width)));
  // Longer than a sweep's rows, and small enough for L1.
  static constexpr std::uint64_t kDitherPeriod = 4096;

  // Uniform numbers in [0, 1], with a vector to spare.
  static const float* get_dither() {
    static const std::vector<float> dither = [] {
      std::vector<float> numbers(kDitherPeriod + V::width);
      for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = random_unit(0, i);
      return numbers;
    }();
    return dither.data();
  }
};

}  // namespace kernpress
