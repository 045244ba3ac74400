// Cells of nearby rows, each with the nearest rows of the cells before it.
#pragma once

#include "kernpress/passes/table.hpp"

namespace kernpress {

struct Neighbourhoods {
  struct Cell {
    Index first, size;  // its rows are at these indices in `order`
    Indices indices;    // those of its neighbours, and then its own
  };

  Indices order;  // the table's rows, cell by cell
  std::vector<Cell> cells;
};

// Cells have about `cell_size` rows, of which `probe_count` represent the cell in the search. That
// takes about n²/2 · probe_count/cell_size kernel values.
template <class T>
Neighbourhoods find_neighbourhoods(const Table& table, Index cell_size, Index neighbours,
                                   Index probe_count, std::uint64_t seed);

}  // namespace kernpress
