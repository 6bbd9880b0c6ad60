// The residual block, y = relu(batch_norm(x) + shortcut), fused into batch norm's passes.
// The statistics and the last backward pass are those of batch_norm.cu.
#include "channels.cuh"

#define PASSES(suffix, T, V)                                                                   \
  KERNEL residual_forward_##suffix(const T* __restrict__ x, const T* __restrict__ shortcut,    \
                                   const Acc<T>* gamma, const Acc<T>* beta,                    \
                                   const Acc<T>* mean, const Acc<T>* variance, double eps,     \
                                   T* __restrict__ y, Layout layout) {                         \
    normalize<T, V, true>(x, shortcut, gamma, beta, mean, variance, eps, y, layout);           \
  }                                                                                            \
  KERNEL residual_backward_sums_##suffix(                                                      \
      const T* __restrict__ dy, const T* __restrict__ x, const T* __restrict__ y,              \
      const Acc<T>* gamma, const Acc<T>* mean, const Acc<T>* variance, double eps,             \
      T* __restrict__ dx, T* __restrict__ dshortcut, GradientSums<Acc<T>>* partials,           \
      Layout layout) {                                                                         \
    sum_gradients<T, V, true>(dy, x, y, gamma, mean, variance, eps, dx, dshortcut, partials,   \
                              layout);                                                         \
  }
FOR_EACH_ACCESS(PASSES)
