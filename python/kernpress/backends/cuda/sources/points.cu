// Moves points into the coordinates where the measure is unweighted, as kernels/embedding.hpp does.
// Arrays are row-major.

constexpr bool kDistance = Formula::measure == Measure::squared_distance || kAbsolute;
constexpr bool kProjected = Formula::measure == Measure::ball_product || kChord;
// Far beyond where every kernel is zero, yet its square does not overflow.
constexpr double kFarthest = sizeof(T) == 4 ? 1e15 : 1e150;

struct Point {
  const double *values, *origin, *gamma;
  Index d;

  double column_scale(Index c) const {
    const double weight = Formula::scale * gamma[c];
    return kAbsolute ? weight : sqrt(weight);
  }

  double scaled(Index c) const {
    const double value = (values[c] - origin[c]) * column_scale(c);
    return kDistance ? fmin(fmax(value, -kFarthest), kFarthest) : value;
  }

  // Zero unless the kernel projects. Dividing by the largest entry keeps the squares in range.
  double length() const {
    double largest = 0, sum = 0;
    for (Index c = 0; kProjected && c < d; ++c) largest = fmax(largest, fabs(scaled(c)));
    for (Index c = 0; largest > 0 && c < d; ++c) {
      const double share = scaled(c) / largest;
      sum += share * share;
    }
    return largest * sqrt(sum);
  }
};

inline bool is_shortened(double length) { return length > (kChord ? 0 : 1); }

// A thread for each of n points.
extern "C" __global__ void embed(Index n, Index d, const double* points, const double* origin,
                                 const double* gamma, T* coordinates_out, T* norms_out) {
  const Index i = thread_index();
  if (i >= n) return;
  const Point point{points + i * d, origin, gamma, d};
  const double length = point.length();
  double squares = 0;
  for (Index c = 0; c < d; ++c) {
    const double value = is_shortened(length) ? point.scaled(c) / length : point.scaled(c);
    coordinates_out[i * d + c] = value;
    squares += value * value;
  }
  norms_out[i] = kChord ? length : squares;
}

extern "C" __global__ void diagonal(Index n, const T* norms, double* values_out) {
  const Index i = thread_index();
  if (i < n) values_out[i] = value_at(kSquared || kAbsolute ? 0 : norms[i], norms[i], norms[i]);
}

// Sets the flag unless every distance to these n points can be expanded.
extern "C" __global__ void find_long(Index n, const T* norms, Index* flag_out) {
  const Index i = thread_index();
  if (i < n && !(kCanExpand && norms[i] <= kLargestExpandedNorm)) *flag_out = 1;
}
