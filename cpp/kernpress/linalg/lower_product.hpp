// The symmetric update, which is most of a fit's time. Eigen's product packs both factors anew for
// every task; this packs them once for all threads.
#pragma once

#include <functional>

#include "kernpress/linalg/buffer.hpp"

namespace kernpress {

// Keeps its scratch from call to call.
template <class T = double>
class LowerProduct {
 public:
  // The lower trapezoid of c (m×k, m ≥ k) += scale · a (m×r) · b (k×r)ᵀ, fastest for r of a few
  // hundred. Entries above the diagonal are left meaningless. `after_corner` runs once c's leading
  // kTile×kTile block is final.
  void add(T scale, ConstRefOf<T> a, ConstRefOf<T> b, RefOf<T> c,
           const std::function<void()>& after_corner = {});

 private:
  struct Panels {
    Buffer<T> values;
    Index capacity = 0;

    template <Index Rows>
    const T* pack(ConstRefOf<T> a);
  } left_, right_;
};

}  // namespace kernpress
