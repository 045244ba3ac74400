// The points that a model is built on.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <typeindex>

#include "kernpress/kernels/sparse_points.hpp"

namespace kernpress {

struct Landmarks {
  struct Memory {
    std::mutex mutex;
    std::map<std::type_index, std::shared_ptr<const void>> forms;
  };

  RowMatrix<double> points;  // (s×d)
  Indices rows = {};         // their rows in the source, if they came from it
  // For a sparse source, the points; `points` then has no columns, as for a precomputed one.
  std::optional<SparsePoints> sparse = std::nullopt;
  std::shared_ptr<Memory> memory = nullptr;

  Index size() const { return points.rows(); }

  Landmarks subset(const Indices& chosen) const {
    Landmarks part{points(chosen, every)};
    for (Index j : rows.empty() ? Indices{} : chosen) part.rows.push_back(rows[j]);
    if (sparse) part.sparse = sparse->copy_of(chosen);
    return part;
  }

  // Packing the points for a kernel costs as much as fifty rows. From now on it is done only once,
  // so neither the points nor the kernel may change.
  void cache_packing() { memory = std::make_shared<Memory>(); }

  // Form(arguments...), or after cache_packing() the one that was made before.
  template <class Form, class... Arguments>
  std::shared_ptr<const Form> packed(const Arguments&... arguments) const {
    if (!memory) return std::make_shared<Form>(arguments...);
    const std::lock_guard<std::mutex> lock(memory->mutex);
    auto& form = memory->forms[typeid(Form)];
    if (!form) form = std::make_shared<Form>(arguments...);
    return std::static_pointer_cast<const Form>(form);
  }
};

}  // namespace kernpress
