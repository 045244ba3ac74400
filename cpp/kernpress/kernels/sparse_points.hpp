// Rows in compressed sparse row form, with sorted and distinct columns.
#pragma once

#include <memory>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

struct SparsePoints {
  Index rows, cols;
  const std::int64_t* starts;  // (rows + 1)
  const std::int64_t* columns;
  const double* values;
  std::shared_ptr<const void> owner = nullptr;  // keeps the arrays alive, if not null

  // Calls visit(column, value) for each stored entry of the row.
  template <class Visit>
  void for_entries(Index row, const Visit& visit) const {
    for (auto at = starts[row]; at < starts[row + 1]; ++at) visit(columns[at], values[at]);
  }

  SparsePoints copy_of(const Indices& chosen) const {
    struct Arrays {
      std::vector<std::int64_t> starts{0}, columns;
      std::vector<double> values;
    };
    const auto copy = std::make_shared<Arrays>();
    for (Index row : chosen) {
      copy->columns.insert(copy->columns.end(), columns + starts[row], columns + starts[row + 1]);
      copy->values.insert(copy->values.end(), values + starts[row], values + starts[row + 1]);
      copy->starts.push_back(static_cast<std::int64_t>(copy->values.size()));
    }
    return {static_cast<Index>(chosen.size()),
            cols,
            copy->starts.data(),
            copy->columns.data(),
            copy->values.data(),
            copy};
  }
};

}  // namespace kernpress
