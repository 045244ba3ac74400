// The Shapley values of a product over d columns, by quadrature (QuadraSHAP, arXiv 2605.05870):
//
//   φⱼ = mean over b of (uⱼ − bⱼ)·∫₀¹ Π_{l≠j} (b_l + t·(u_l − b_l)) dt.
#pragma once

#include "kernpress/explain/game.hpp"

namespace kernpress {

template <class T>
class QuadratureGame {
 public:
  using Scalar = T;
  // Two registers and two nodes are four independent products, which hides a multiplication's
  // latency.
  using Tile = Lanes<T, 2>;
  // Background rows whose factors are held at once, so that they stay in the L2 cache.
  static constexpr Index kMaxBackgroundRows = 64;

  QuadratureGame(Index d, Index component_count, Index background_count,
                 const ShapleyMethod& method)
      : d_(d),
        capacity_(std::min(background_count, kMaxBackgroundRows)),
        method_(method),
        background_(component_count * capacity_ * d),
        prefixes_(2 * d) {}

  void add_background_row(Index component, Index index, const Tile* factors) {
    std::copy_n(factors, d_, &background_[(component * capacity_ + index) * d_]);
  }

  void finish_background(Index) {}

  void add_values(Index component, const RowGroup<Tile>& group, double weight) {
    for (Index q = 0; q < method_.nodes.size(); q += 2) {
      const Tile t0 = method_.nodes[q], t1 = method_.nodes[q + 1];
      const Tile w0 = weight * method_.weights[q], w1 = weight * method_.weights[q + 1];
      for (Index i = 0; i < group.count; ++i) {
        for (Index index : group.rows[i].background_indices) {
          add_two_nodes(group.factors + i * d_, &background_[(component * capacity_ + index) * d_],
                        t0, t1, w0, w1, prefixes_.data(), group.values + i * d_);
        }
      }
    }
  }

 private:
  // The product without column j is a prefix times a suffix. Division would fail on a factor of 0.
  void add_two_nodes(const Tile* __restrict u, const Tile* __restrict b, const Tile& t0,
                     const Tile& t1, Tile product0, Tile product1, Tile* __restrict prefixes,
                     Tile* __restrict values) const {
    const Index d = d_;
    for (Index j = 0; j < d; ++j) {
      const Tile difference = u[j] - b[j];
      prefixes[2 * j] = product0;
      prefixes[2 * j + 1] = product1;
      product0 = product0 * (b[j] + t0 * difference);
      product1 = product1 * (b[j] + t1 * difference);
    }
    product0 = product1 = 1;
    for (Index j = d - 1; j >= 0; --j) {
      // Computing the factors again is faster than storing them.
      const Tile difference = u[j] - b[j];
      const Tile integral = prefixes[2 * j] * product0 + prefixes[2 * j + 1] * product1;
      values[j] = values[j] + difference * integral;
      product0 = product0 * (b[j] + t0 * difference);
      product1 = product1 * (b[j] + t1 * difference);
    }
  }

  Index d_, capacity_;
  const ShapleyMethod& method_;
  std::vector<Tile> background_;  // (components, capacity, d)
  std::vector<Tile> prefixes_;    // (d, 2)
};

}  // namespace kernpress
