// Names used throughout the core. In shapes, n counts rows, s landmarks, d columns, k outputs.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernpress/linalg/abi.hpp"

namespace kernpress {

using Index = Eigen::Index;
using Indices = std::vector<Index>;
using Vector = Eigen::VectorXd;
using Matrix = Eigen::MatrixXd;
using MatrixRef = Eigen::Ref<Matrix>;
using ConstMatrixRef = Eigen::Ref<const Matrix>;

// For functions of either precision. T is never deduced, so that blocks convert to these.
template <class T>
struct Refs {
  using Out = Eigen::Ref<Eigen::MatrixX<T>>;
  using In = Eigen::Ref<const Eigen::MatrixX<T>>;
};
template <class T>
using RefOf = typename Refs<T>::Out;
template <class T>
using ConstRefOf = typename Refs<T>::In;

template <class T>
using RowMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Eigen 3.4 and 5 spell their own placeholder differently.
inline const auto every = Eigen::indexing::all;

constexpr Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return ceil_div(count, size) * size; }

inline Indices all_rows(Index n) {
  Indices rows(n);
  std::iota(rows.begin(), rows.end(), Index{0});
  return rows;
}

}  // namespace kernpress
