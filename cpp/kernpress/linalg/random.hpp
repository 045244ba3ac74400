// Counter-based randomness: a draw depends on its seed and index alone, so it is the same on
// whichever thread or machine makes it.
#pragma once

#include <cstdint>
#include <cstring>

namespace kernpress {

// Steele, Lea and Flood's SplitMix64 output function, at position `index` of stream `seed`.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Folds a number into a hash. Both zeros count as one.
inline std::uint64_t hash_value(std::uint64_t hash, double value) {
  value += 0.0;
  std::uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return random_bits(hash, bits);
}

// Uniform on (0, 1].
constexpr double random_unit(std::uint64_t seed, std::uint64_t index) {
  return static_cast<double>((random_bits(seed, index) >> 11) + 1) * 0x1p-53;
}

}  // namespace kernpress
