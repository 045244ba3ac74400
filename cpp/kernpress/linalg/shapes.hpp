// Validates the shapes of arguments, since release builds omit Eigen's assertions.
#pragma once

#include <stdexcept>
#include <string>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

[[noreturn]] inline void throw_shape_error(const char* name, Index rows, Index cols,
                                           Index expected_rows, Index expected_cols) {
  const auto format = [](Index height, Index width) {
    return "(" + std::to_string(height) + ", " + std::to_string(width) + ")";
  };
  throw std::invalid_argument(std::string(name) + " must have shape " +
                              format(expected_rows, expected_cols) + ", got " + format(rows, cols));
}

// Throws std::invalid_argument unless the argument `name` is rows×cols.
template <class Array>
void require_shape(const char* name, const Array& a, Index rows, Index cols) {
  if (a.rows() != rows || a.cols() != cols) throw_shape_error(name, a.rows(), a.cols(), rows, cols);
}

// Throws std::invalid_argument unless every entry of the argument `name` is in [0, size).
inline void require_indices(const char* name, const Indices& indices, Index size) {
  for (Index index : indices) {
    if (index >= 0 && index < size) continue;
    throw std::invalid_argument(std::string(name) + " must be in [0, " + std::to_string(size) +
                                "), got " + std::to_string(index));
  }
}

}  // namespace kernpress
