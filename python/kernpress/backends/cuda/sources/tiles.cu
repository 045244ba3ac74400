// Kernel values or derivatives, written out: a thread for each entry of an n×m tile.

// An expanded distance under this fraction of the two squared lengths has lost too many digits.
constexpr T kMinDistanceRatio = 1 / kLargestExpandedNorm;

// x is n×d and z_columns is d×m. `products` (n×m) holds x·z from cuBLAS, or is null.
extern "C" __global__ void tile(Index n, Index m, Index d, const T* x, const T* x_norms,
                                const T* z_columns, const T* z_norms, const T* products,
                                Index derivatives, double* tile_out) {
  const Index i = static_cast<Index>(blockIdx.x) * blockDim.y + threadIdx.y;
  const Index j = static_cast<Index>(blockIdx.y) * blockDim.x + threadIdx.x;
  if (i >= n || j >= m) return;
  const T x_norm = x_norms[i], z_norm = z_norms[j];
  bool known = products != nullptr;
  T measure = known ? products[i * m + j] : 0;
  if (kSquared && known) {
    const T squares = kChord ? 2 : x_norm + z_norm;
    measure = fmax(squares - 2 * measure, T(0));
    known = measure > kMinDistanceRatio * squares ||
            (kCanExpand && fmin(x_norm, z_norm) <= kLargestExpandedNorm);
  }
  if (!known) {
    measure = 0;
#pragma unroll 4
    for (Index c = 0; c < d; ++c) measure = add_column(measure, x[i * d + c], z_columns[c * m + j]);
  }
  tile_out[i * m + j] =
      derivatives ? derivative_at(measure, x_norm, z_norm) : value_at(measure, x_norm, z_norm);
}
