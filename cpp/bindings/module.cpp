// The extension, built once per instruction set. It binds functions only: a class could be
// registered by just one of the builds.
#include "bindings/forest.hpp"
#include "bindings/local_terms.hpp"
#include "bindings/passes.hpp"
#include "bindings/posterior.hpp"
#include "bindings/predict.hpp"
#include "bindings/shapley.hpp"
#include "bindings/solvers.hpp"
#include "bindings/text.hpp"

PYBIND11_MODULE(KERNPRESS_MODULE, module) {
  using namespace kernpress;
  module.attr("kernel_names") = pybind11::tuple(pybind11::cast(kernel_names()));
  pybind11::dict measures;
  detail::for_each_formula(
      formulas::All{}, [&](auto formula) { measures[formula.name] = name_of(formula.measure); });
  module.attr("measures") = measures;
  module.attr("compiler") = __VERSION__;
  module.def("default_threads", &default_threads);
  bindings::bind_passes(module);
  bindings::bind_prediction(module);
  bindings::bind_sums(module);
  bindings::bind_landmarks(module);
  bindings::bind_solvers(module);
  bindings::bind_factors(module);
  bindings::bind_posteriors(module);
  bindings::bind_losses(module);
  bindings::bind_forest(module);
  bindings::bind_local_terms(module);
  bindings::bind_shapley_values(module);
  bindings::bind_text(module);
}
