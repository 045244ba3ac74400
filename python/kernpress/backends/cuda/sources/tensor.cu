// The sums of fused.cu in float32, with x·z from the tensor cores of compute capability 8 and up.
// It serves expanded distances only, so one of the two sets must have no long point.
//
// Each coordinate is split into two float16 halves, and three of the four products of halves keep
// float32's digits. A warp holds HELD tiles of 16 points x, and meets 8 points z at a time. Four
// neighbouring lanes share a point, and each has 4 of every 16 columns.

constexpr int kSteps = (COLUMNS + 15) / 16, kStaged = 64;
// Within float16's range. Against a short point, the kernel is zero long before.
constexpr float kLargestCoordinate = 3e4;

// Four columns, as pairs of float16.
struct alignas(16) Split {
  unsigned high[2], low[2];
};

inline unsigned paired(float first, float second) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

inline Split split(const float* point, int first_column, float factor) {
  float high[4], low[4];
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    float value = first_column + c < COLUMNS ? factor * point[first_column + c] : 0;
    value = fmin(fmax(value, -kLargestCoordinate), kLargestCoordinate);
    // Rounded to float16's 11 bits.
    high[c] = __uint_as_float((__float_as_uint(value) + 0x1000) & 0xffffe000);
    low[c] = value - high[c];
  }
  return {{paired(high[0], high[1]), paired(high[2], high[3])},
          {paired(low[0], low[1]), paired(low[2], low[3])}};
}

// A lane gets the products of x number lane/4 and that + 8 with z number 2·(lane%4) and that + 1.
inline void add_products(const unsigned (&x)[2], const unsigned (&later_x)[2],
                         const unsigned (&z)[2], float (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(x[0]), "r"(later_x[0]), "r"(x[1]), "r"(later_x[1]), "r"(z[0]), "r"(z[1]));
}

struct Staged {
  Split z[kStaged / 8][kSteps][32];  // times −2, for each lane
  float norms[kStaged], factors[kStaged][OUTPUTS];

  // The last point fills up the last 8, with factors of zero.
  void load(int count, const float* points, const float* their_norms, const float* their_factors) {
    const int padded = (count + 7) / 8 * 8;
    for (int at = threadIdx.x; at < padded * kSteps * 4; at += THREADS) {
      const int lane = at % 32, step = at / 32 % kSteps, group = at / 32 / kSteps;
      const float* point = points + min(8 * group + lane / 4, count - 1) * COLUMNS;
      z[group][step][lane] = split(point, 16 * step + lane % 4 * 4, -2);
    }
    for (int at = threadIdx.x; at < padded * OUTPUTS; at += THREADS) {
      factors[at / OUTPUTS][at % OUTPUTS] = at < count * OUTPUTS ? their_factors[at] : 0;
    }
    for (int at = threadIdx.x; at < padded; at += THREADS) {
      norms[at] = their_norms[min(at, count - 1)];
    }
  }
};

struct Held {
  Split x[2 * HELD][kSteps];
  float norms[2 * HELD];

  __forceinline__ void add_terms(const Staged& staged, int group, int lane,
                                 float (&sums)[2 * HELD][OUTPUTS]) const {
    const int j = 8 * group + lane % 4 * 2;
    float measures[HELD][4];
#pragma unroll
    for (int e = 0; e < 4 * HELD; ++e)
      measures[e / 4][e % 4] = norms[e / 2] + staged.norms[j + e % 2];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Split z = staged.z[group][step][lane];
#pragma unroll
      for (int tile = 0; tile < HELD; ++tile) {
        const Split &first = x[2 * tile][step], &later = x[2 * tile + 1][step];
        add_products(first.high, later.high, z.high, measures[tile]);
        add_products(first.high, later.high, z.low, measures[tile]);
        add_products(first.low, later.low, z.high, measures[tile]);
      }
    }
#pragma unroll
    for (int e = 0; e < 4 * HELD; ++e) {
      const float value = value_at(fmax(measures[e / 4][e % 4], 0.0f), 0, 0);
#pragma unroll
      for (int k = 0; k < OUTPUTS; ++k) sums[e / 2][k] += value * staged.factors[j + e % 2][k];
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    tensor(Index n, Index m, Index segment, Index span, const float* __restrict__ x,
           const float* __restrict__ x_norms, const float* __restrict__ z,
           const float* __restrict__ z_norms, const float* __restrict__ factors,
           double* __restrict__ sums_out) {
  __shared__ Staged staged;
  const int lane = threadIdx.x % 32;
  const Index first = thread_index() / 32 * (16 * HELD) + lane / 4;
  Held held;
#pragma unroll
  for (int r = 0; r < 2 * HELD; ++r) {
    const Index i = min(first + 8 * r, n - 1);
    held.norms[r] = x_norms[i];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      held.x[r][step] = split(x + i * COLUMNS, 16 * step + lane % 4 * 4, 1);
    }
  }

  for (Index begin = blockIdx.y * span; begin < min((blockIdx.y + 1) * span, m); begin += segment) {
    const Index end = min(begin + segment, m);
    double totals[2 * HELD][OUTPUTS] = {};
    for (Index base = begin; base < end; base += kStaged) {
      const int count = min(end - base, Index{kStaged});
      __syncthreads();
      staged.load(count, z + base * COLUMNS, z_norms + base, factors + base * OUTPUTS);
      __syncthreads();
      float run[2 * HELD][OUTPUTS] = {};
      for (int group = 0; 8 * group < count; ++group) held.add_terms(staged, group, lane, run);
#pragma unroll
      for (int e = 0; e < 2 * HELD * OUTPUTS; ++e) {
        totals[e / OUTPUTS][e % OUTPUTS] += run[e / OUTPUTS][e % OUTPUTS];
      }
    }
    double* out = sums_out + begin / segment * n * OUTPUTS;
#pragma unroll
    for (int e = 0; e < 2 * HELD * OUTPUTS; ++e) {
      double total = totals[e / OUTPUTS][e % OUTPUTS];
      total += __shfl_xor_sync(~0u, total, 1);
      total += __shfl_xor_sync(~0u, total, 2);
      const Index i = first + 8 * (e / OUTPUTS);
      if (lane % 4 == 0 && i < n) out[i * OUTPUTS + e % OUTPUTS] = total;
    }
  }
}
