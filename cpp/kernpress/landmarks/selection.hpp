// Choosing a budget of landmarks among the rows.
#pragma once

#include "kernpress/passes/rows.hpp"

namespace kernpress {

enum class Strategy {
  uniform,
  leverage,
  // Leverage alone spends the budget on outliers. This also asks where a small pilot fit errs.
  guided,
};

struct SelectionOptions {
  Strategy strategy = Strategy::guided;
  double alpha = 0;  // for the pilot fit
  std::uint64_t seed = 0;
};

struct Selection {
  Indices rows;   // distinct in content and of positive weight; each prefix is a sample too
  bool complete;  // whether there are no other such rows
};

Selection select_landmarks(const Rows& rows, const Algebra& algebra, Index budget,
                           const SelectionOptions& options);

}  // namespace kernpress
