// Faulting in a fresh matrix can take longer than factoring it, above all in a virtual machine. So
// large blocks ask for huge pages, and a few are kept when released.
#include "kernpress/linalg/buffer.hpp"

#include <map>
#include <mutex>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace kernpress {
namespace {

constexpr Index kHugePage = 2 << 20;
// All that a fit with 2,048 landmarks needs. Beyond that, arithmetic outweighs the faults.
constexpr Index kMaxKept = 128 << 20;
// A kept block may be this many times the size asked for.
constexpr Index kLoosestFit = 4;

std::align_val_t alignment(Index bytes) {
  return std::align_val_t(bytes >= kHugePage ? kHugePage : kCacheLine);
}

struct Kept {
  // Only ever tried: a forked child may find it locked for good.
  std::mutex mutex;
  std::multimap<Index, void*> blocks;
  Index bytes = 0;

  void* take(std::multimap<Index, void*>::iterator block) {
    bytes -= block->first;
    return blocks.extract(block).mapped();
  }
  void shrink_to(Index max_bytes) {
    while (!blocks.empty() && bytes > max_bytes)
      ::operator delete(take(blocks.begin()), alignment(kHugePage));
  }
};

// Never destroyed, since buffers may outlive other statics.
Kept& kept = *new Kept;

}  // namespace

Buffer<std::byte> allocate_bytes(Index bytes) {
  if (bytes >= kHugePage) {
    bytes = round_up(bytes, kHugePage);
    if (const std::unique_lock lock(kept.mutex, std::try_to_lock); lock) {
      const auto block = kept.blocks.lower_bound(bytes);
      if (block != kept.blocks.end() && block->first <= kLoosestFit * bytes) {
        const Release release{block->first};
        return {static_cast<std::byte*>(kept.take(block)), release};
      }
      // What is kept must not raise the peak.
      kept.shrink_to(kept.bytes - bytes);
    }
  }
  void* memory = ::operator new(bytes, alignment(bytes));
#ifdef __linux__
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(memory), Release{bytes}};
}

void Release::operator()(void* memory) const {
  if (bytes >= kHugePage && bytes <= kMaxKept) {
    if (const std::unique_lock lock(kept.mutex, std::try_to_lock); lock) {
      kept.shrink_to(kMaxKept - bytes);
      kept.blocks.emplace(bytes, memory);
      kept.bytes += bytes;
      return;
    }
  }
  ::operator delete(memory, alignment(bytes));
}

}  // namespace kernpress
