// Uninitialised memory for large arrays.
#pragma once

#include <cstddef>
#include <memory>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

constexpr Index kCacheLine = 64;

struct Release {
  Index bytes = 0;
  void operator()(void* memory) const;
};

template <class T>
using Buffer = std::unique_ptr<T[], Release>;

Buffer<std::byte> allocate_bytes(Index bytes);

// Aligned to a cache line at least.
template <class T>
Buffer<T> allocate(Index count) {
  Buffer<std::byte> raw = allocate_bytes(count * sizeof(T));
  const Release release = raw.get_deleter();
  return {reinterpret_cast<T*>(raw.release()), release};
}

}  // namespace kernpress
