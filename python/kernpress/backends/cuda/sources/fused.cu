// Sums of kernel values that are never stored: Σⱼ k(xᵢ, zⱼ)·factorsⱼ over each segment of z.
//
// A thread keeps HELD points x of COLUMNS coordinates in registers, and every thread of a block
// reads the same z from shared memory. No sum crosses threads, so a point's result does not depend
// on its neighbours. With rows as x this predicts; with landmarks as x it gives the transposed
// product, or the sketch if each segment is a bucket.

// Aligned so that it is read 16 bytes at a time.
struct alignas(16) Staged {
  T norm;
  T z[COLUMNS];  // times −2 if the kernel can expand
  T factors[OUTPUTS];
};

// Also the longest run that is summed in T before it goes on in float64.
constexpr int kStaged = sizeof(Staged) <= 256 ? 64 : 32;

inline void stage(int count, const T* z, const T* norms, const T* factors, Staged* staged_out) {
  for (int at = threadIdx.x; at < count * COLUMNS; at += THREADS) {
    staged_out[at / COLUMNS].z[at % COLUMNS] = kCanExpand ? -2 * z[at] : z[at];
  }
  for (int at = threadIdx.x; at < count * OUTPUTS; at += THREADS) {
    staged_out[at / OUTPUTS].factors[at % OUTPUTS] = factors[at];
  }
  for (int at = threadIdx.x; at < count; at += THREADS) staged_out[at].norm = norms[at];
}

struct Held {
  T x[HELD][COLUMNS];
  T norms[HELD];

  __forceinline__ void add_terms(const Staged other, T (&sums)[HELD][OUTPUTS]) const {
    T measures[HELD];
    if (kCanExpand && other.norm <= kLargestExpandedNorm) {
#pragma unroll
      for (int r = 0; r < HELD; ++r) measures[r] = norms[r] + other.norm;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
        for (int r = 0; r < HELD; ++r) measures[r] = fma(x[r][c], other.z[c], measures[r]);
      }
#pragma unroll
      for (int r = 0; r < HELD; ++r) measures[r] = fmax(measures[r], T(0));
    } else {
#pragma unroll
      for (int r = 0; r < HELD; ++r) measures[r] = 0;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        const T z = kCanExpand ? T(-0.5) * other.z[c] : other.z[c];
#pragma unroll
        for (int r = 0; r < HELD; ++r) measures[r] = add_column(measures[r], x[r][c], z);
      }
    }
#pragma unroll
    for (int r = 0; r < HELD; ++r) {
      const T value = value_at(measures[r], norms[r], other.norm);
#pragma unroll
      for (int k = 0; k < OUTPUTS; ++k) sums[r][k] = fma(value, other.factors[k], sums[r][k]);
    }
  }
};

// x is n×COLUMNS, z is m×COLUMNS, factors is m×OUTPUTS and sums_out is segments×n×OUTPUTS. Each
// block takes `span` points of z, which is a whole number of segments.
extern "C" __global__ void __launch_bounds__(THREADS)
    fused(Index n, Index m, Index segment, Index span, const T* __restrict__ x,
          const T* __restrict__ x_norms, const T* __restrict__ z, const T* __restrict__ z_norms,
          const T* __restrict__ factors, double* __restrict__ sums_out) {
  __shared__ Staged staged[kStaged];
  const Index first = static_cast<Index>(blockIdx.x) * (THREADS * HELD) + threadIdx.x;
  Held held;
#pragma unroll
  for (int r = 0; r < HELD; ++r) {
    const Index i = min(first + r * THREADS, n - 1);
    held.norms[r] = x_norms[i];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) held.x[r][c] = x[i * COLUMNS + c];
  }

  const Index begin = blockIdx.y * span, end = min(begin + span, m);
  Index segment_end = min(begin + segment, end);
  sums_out += (begin / segment * n + first) * OUTPUTS;
  double totals[HELD][OUTPUTS] = {};
  for (Index base = begin; base < end; base += kStaged) {
    const int count = min(end - base, Index{kStaged});
    __syncthreads();
    stage(count, z + base * COLUMNS, z_norms + base, factors + base * OUTPUTS, staged);
    __syncthreads();
    for (int j = 0; j < count;) {
      const int stop = min(segment_end - base, Index{count});
      T run[HELD][OUTPUTS] = {};
      for (; j < stop; ++j) held.add_terms(staged[j], run);
      const bool complete = base + j == segment_end;
#pragma unroll
      for (int r = 0; r < HELD; ++r) {
#pragma unroll
        for (int k = 0; k < OUTPUTS; ++k) {
          totals[r][k] += run[r][k];
          if (!complete) continue;
          if (first + r * THREADS < n) sums_out[r * THREADS * OUTPUTS + k] = totals[r][k];
          totals[r][k] = 0;
        }
      }
      if (complete) {
        sums_out += n * OUTPUTS;
        segment_end = min(segment_end + segment, end);
      }
    }
  }
}
