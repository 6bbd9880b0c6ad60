// Sum the rows of a matrix, in two launches: bands of rows first, then the bands' sums.
#include "common.cuh"

// out[band, column] = the sum of that column over one of `bands` bands of rows.
//
// A block takes a tile of `width` columns (a power of two, at most WARP) and BLOCK / width rows
// at a time, so that a narrow matrix still keeps every lane busy.
template <class In, class Out>
DEVICE void sum_rows(const In* __restrict__ in, Out* __restrict__ out, i64 rows, i64 columns,
                     i64 bands, int width) {
  using A = Acc<In>;
  __shared__ A of_warp[BLOCK / WARP][WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const i64 across = ceil_div(columns, width), height = ceil_div(rows, bands);

  for (i64 tile = blockIdx.x; tile < bands * across; tile += gridDim.x) {
    const i64 band = tile / across, column = tile % across * width + threadIdx.x % width;
    const i64 end = column < columns ? min((band + 1) * height, rows) : 0;
    A sum = 0;
    for (i64 row = band * height + threadIdx.x / width; row < end; row += BLOCK / width)
      sum += widen(in[row * columns + column]);

    // Lanes that are a multiple of `width` apart hold the same column.
    for (int mask = WARP / 2; mask >= width; mask /= 2) sum += exchange(sum, mask);
    of_warp[warp][lane] = sum;
    __syncthreads();
    if (threadIdx.x < width && column < columns) {
      for (int other = 1; other < BLOCK / WARP; ++other) sum += of_warp[other][lane];
      out[band * columns + column] = Out(sum);
    }
    __syncthreads();  // the next tile overwrites of_warp
  }
}

#define KERNELS(suffix, T)                                                                       \
  KERNEL sum_bands_##suffix(const T* x, Acc<T>* sums, i64 rows, i64 columns, i64 bands,          \
                            i64 width) {                                                         \
    sum_rows(x, sums, rows, columns, bands, width);                                              \
  }                                                                                              \
  KERNEL sum_finish_##suffix(const Acc<T>* sums, T* y, i64 bands, i64 columns, i64 width) {      \
    sum_rows(sums, y, bands, columns, 1, width);                                                 \
  }
FOR_EACH_DTYPE(KERNELS)
