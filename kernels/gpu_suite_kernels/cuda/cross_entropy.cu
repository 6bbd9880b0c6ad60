// Softmax cross-entropy, one warp to a row. A label that names no class makes its row NaN.
#include "common.cuh"

#define WARP_STRIDE(row, rows) \
  for (i64 row = grid_thread() / WARP; row < (rows); row += grid_threads() / WARP)
#define LANE_STRIDE(i, count) for (i64 i = threadIdx.x % WARP; i < (count); i += WARP)

// softmax(row)[i] = exp(row[i] - peak) / total. Taking off the peak keeps exp from overflowing.
template <class T> struct Softmax {
  Acc<T> peak, total;

  DEVICE Softmax(const T* row, i64 classes) : peak(widen(row[0])), total(0) {
    LANE_STRIDE(i, classes) peak = fmax(peak, widen(row[i]));
    for (int mask = WARP / 2; mask > 0; mask /= 2) peak = fmax(peak, exchange(peak, mask));
    LANE_STRIDE(i, classes) total += exp(widen(row[i]) - peak);
    total = warp_sum(total);
  }
};

template <class T>
DEVICE void cross_entropy(const T* __restrict__ logits, const i64* __restrict__ labels,
                          Acc<T>* __restrict__ losses, i64 rows, i64 classes) {
  WARP_STRIDE(r, rows) {
    const T* row = logits + r * classes;
    const Softmax<T> softmax(row, classes);
    const i64 label = labels[r];
    const Acc<T> chosen = 0 <= label && label < classes ? widen(row[label]) : nanf("");
    if (threadIdx.x % WARP == 0) losses[r] = log(softmax.total) + (softmax.peak - chosen);
  }
}

template <class T>
DEVICE void cross_entropy_gradient(const Acc<T>* __restrict__ dlosses,
                                   const T* __restrict__ logits, const i64* __restrict__ labels,
                                   T* __restrict__ dlogits, i64 rows, i64 classes) {
  WARP_STRIDE(r, rows) {
    const T* row = logits + r * classes;
    const Softmax<T> softmax(row, classes);
    const i64 label = labels[r];
    const Acc<T> weight = 0 <= label && label < classes ? dlosses[r] : nanf("");
    LANE_STRIDE(i, classes) {
      const Acc<T> probability = exp(widen(row[i]) - softmax.peak) / softmax.total;
      dlogits[r * classes + i] = T(weight * (probability - (i == label)));
    }
  }
}

#define KERNELS(suffix, T)                                                                      \
  KERNEL cross_entropy_##suffix(const T* logits, const i64* labels, Acc<T>* losses, i64 rows,   \
                                i64 classes) {                                                  \
    cross_entropy(logits, labels, losses, rows, classes);                                       \
  }                                                                                             \
  KERNEL cross_entropy_backward_##suffix(const Acc<T>* dlosses, const T* logits,                \
                                         const i64* labels, T* dlogits, i64 rows,               \
                                         i64 classes) {                                         \
    cross_entropy_gradient(dlosses, logits, labels, dlogits, rows, classes);                    \
  }
FOR_EACH_DTYPE(KERNELS)
