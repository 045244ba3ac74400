// A kernel chosen at run time, and the step from its name to its formula.
#pragma once

#include <stdexcept>
#include <string>

#include "kernpress/kernels/formulas.hpp"
#include "kernpress/linalg/types.hpp"

namespace kernpress {

enum class Precision { float32, float64 };

struct Kernel {
  std::string name;
  Vector gamma;  // (d)
  formulas::Shape shape = {};
  Vector origin = {};  // (d) subtracted from every point first; may be empty
};

namespace detail {
template <class Visitor, class... Formulas>
void for_each_formula(formulas::List<Formulas...>, Visitor&& visit) {
  (visit(Formulas{}), ...);
}
}  // namespace detail

// Calls visit(Formula{}) with the kernel's formula.
template <class Visitor>
void visit_formula(const Kernel& kernel, Visitor&& visit) {
  bool found = false;
  detail::for_each_formula(formulas::All{}, [&](auto formula) {
    if (kernel.name != formula.name) return;
    found = true;
    visit(formula);
  });
  if (!found) throw std::invalid_argument("kernel must be a known name, got " + kernel.name);
}

inline const char* name_of(formulas::Measure measure) {
  switch (measure) {
    case formulas::Measure::squared_distance:
      return "squared_distance";
    case formulas::Measure::absolute_distance:
      return "absolute_distance";
    case formulas::Measure::inner_product:
      return "inner_product";
    case formulas::Measure::ball_product:
      return "ball_product";
    case formulas::Measure::squared_chord:
      return "squared_chord";
    case formulas::Measure::relative_distance:
      return "relative_distance";
  }
  throw std::invalid_argument("no such measure");
}

inline std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  detail::for_each_formula(formulas::All{}, [&](auto formula) { names.push_back(formula.name); });
  return names;
}

}  // namespace kernpress
