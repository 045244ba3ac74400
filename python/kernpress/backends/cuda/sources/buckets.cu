// Assigns rows to a sketch's buckets by the rule of passes/buckets.hpp, for landmarks that name
// their rows.

using Bits = unsigned long long;

inline Bits random_bits(Bits seed, Bits index) {
  Bits bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

inline bool contains(const Index* sorted, Index count, Index value) {
  Index low = 0;
  for (Index high = count; low < high;) {
    const Index middle = (low + high) / 2;
    sorted[middle] < value ? low = middle + 1 : high = middle;
  }
  return low < count && sorted[low] == value;
}

// A thread for each of `count` slots, from bucket `first` on. A bucket has a slot for each round,
// and then some for the `landmark_rows`. An empty slot gets row 0 and sign 0.
extern "C" __global__ void assign_buckets(Index count, Index first, Index slots, Index buckets,
                                          Index n, Bits seed, const Index* landmark_rows,
                                          Index landmark_count, Index* rows_out,
                                          double* signs_out) {
  const Index at = thread_index();
  if (at >= count) return;
  const Index bucket = first + at / slots, round = at % slots, rounds = (n + buckets - 1) / buckets;
  Index row = n;
  if (round < rounds) {
    row = round * buckets + (bucket + random_bits(~seed, round) % buckets) % buckets;
    if (contains(landmark_rows, landmark_count, row)) row = n;
  } else if (const Index index = (round - rounds) * buckets + bucket; index < landmark_count) {
    row = landmark_rows[index];
  }
  rows_out[at] = row < n ? row : 0;
  signs_out[at] = row >= n ? 0 : random_bits(seed, row) & 1 ? 1 : -1;
}
