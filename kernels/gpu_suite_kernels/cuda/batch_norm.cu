// Batch normalisation. channels.cuh explains how the work is divided.
//
//   forward    moments -> statistics -> normalize      (global statistics: normalize alone)
//   backward   sums -> parameters -> input             (global statistics: sums -> parameters)
#include "channels.cuh"

// Count, mean and sum of squared deviations. Unlike sums of x and x * x, these can be merged
// without cancellation when the mean is large (Chan, Golub and LeVeque's pairwise update).
template <class A> struct Moments {
  A count, mean, squares;

  DEVICE Moments operator+(Moments other) const {
    const A total = count + other.count;
    const A share = other.count / fmax(total, A(1));
    const A gap = other.mean - mean;
    return {total, mean + gap * share, squares + other.squares + (gap * count) * (gap * share)};
  }
};

template <class A> DEVICE Moments<A> exchange(Moments<A> m, int mask) {
  return {exchange(m.count, mask), exchange(m.mean, mask), exchange(m.squares, mask)};
}

template <class T, int V>
DEVICE void measure(const T* __restrict__ x, Moments<Acc<T>>* partials, const Layout& layout) {
  using A = Acc<T>;
  GRID_STRIDE(thread, layout.threads()) {
    const Walk walk(layout, thread);
    Moments<A> moments{};
    if (walk.steps > 0) {
      // A lane sees few values, so plain sums are accurate once its first value is taken off.
      const A pivot = widen(x[walk.first * V]);
      A sum = 0, squares = 0;
      const auto fetch = [&](int step) { return load<V>(x, walk.at(step)); };
      pipeline<V>(walk.steps, fetch, [&](int, Pack<T, V> input) {
#pragma unroll
        for (int v = 0; v < V; ++v) {
          const A deviation = widen(input.at[v]) - pivot;
          sum += deviation;
          squares = fma(deviation, deviation, squares);
        }
      });
      const A count = A(walk.steps * V), drift = sum / count;
      moments = {count, pivot + drift, relu(squares - sum * drift)};
    }
    moments = warp_sum(moments, layout.team);
    if (walk.leads) partials[walk.tile] = moments;
  }
}

// Merge the partial results of one channel, with the whole block. Thread 0 gets the result.
template <class S> DEVICE S merge(const S* partials, i64 channel, const Layout& layout) {
  S total{};
  for (i64 i = threadIdx.x; i < layout.bands * layout.pieces; i += BLOCK) {
    const i64 band = i / layout.pieces, piece = i % layout.pieces;
    total = total + partials[(band * layout.channels + channel) * layout.pieces + piece];
  }
  return block_sum(total);
}

// The running averages are optional (null), and follow the unbiased variance.
template <class A>
DEVICE void finish_statistics(const Moments<A>* partials, A momentum, A* mean, A* variance,
                              A* running_mean, A* running_variance, const Layout& layout) {
  for (i64 c = blockIdx.x; c < layout.channels; c += gridDim.x) {
    const Moments<A> total = merge(partials, c, layout);
    if (threadIdx.x != 0) continue;
    mean[c] = total.mean;
    variance[c] = total.squares / total.count;
    if (running_mean == nullptr) continue;
    const A unbiased = total.squares / fmax(total.count - 1, A(1));
    running_mean[c] += momentum * (total.mean - running_mean[c]);
    running_variance[c] += momentum * (unbiased - running_variance[c]);
  }
}

template <class A>
DEVICE void finish_parameters(const GradientSums<A>* partials, const A* variance, double eps,
                              A* dgamma, A* dbeta, const Layout& layout) {
  for (i64 c = blockIdx.x; c < layout.channels; c += gridDim.x) {
    const GradientSums<A> total = merge(partials, c, layout);
    if (threadIdx.x != 0) continue;
    dgamma[c] = total.dy_times_centred_x * inverse_deviation(variance[c], eps);
    dbeta[c] = total.dy;
  }
}

// dx in training, where the mean and the variance depend on x too.
template <class T, int V>
DEVICE void input_gradient(const T* __restrict__ dy, const T* __restrict__ x, const Acc<T>* gamma,
                           const Acc<T>* mean, const Acc<T>* variance, double eps,
                           const Acc<T>* dgamma, const Acc<T>* dbeta, T* __restrict__ dx,
                           const Layout& layout) {
  using A = Acc<T>;
  const A count = A(layout.batch * layout.plane * V);
  GRID_STRIDE(thread, layout.threads()) {
    const Walk walk(layout, thread);
    const i64 c = walk.channel;
    const A centre = mean[c], inverse = inverse_deviation(variance[c], eps);
    const A scale = gamma[c] * inverse;
    const A mean_dy = dbeta[c] / count, slope = dgamma[c] * inverse / count;
    const auto gradient = [=](A g, A value) {
      return scale * (g - mean_dy - (value - centre) * slope);
    };
    const auto fetch = [&](int step) {
      return Two<Pack<T, V>>{load<V>(dy, walk.at(step)), load<V>(x, walk.at(step))};
    };
    pipeline<V>(walk.steps, fetch, [&](int step, Two<Pack<T, V>> in) {
      store(dx, walk.at(step), apply<T, V>(gradient, in.first, in.second));
    });
  }
}

#define PASSES(suffix, T, V)                                                                      \
  KERNEL batch_norm_moments_##suffix(const T* __restrict__ x, Moments<Acc<T>>* partials,          \
                                     Layout layout) {                                             \
    measure<T, V>(x, partials, layout);                                                           \
  }                                                                                               \
  KERNEL batch_norm_forward_##suffix(const T* __restrict__ x, const Acc<T>* gamma,                \
                                     const Acc<T>* beta, const Acc<T>* mean,                      \
                                     const Acc<T>* variance, double eps, T* __restrict__ y,       \
                                     Layout layout) {                                             \
    normalize<T, V, false>(x, nullptr, gamma, beta, mean, variance, eps, y, layout);              \
  }                                                                                               \
  KERNEL batch_norm_backward_sums_##suffix(                                                       \
      const T* __restrict__ dy, const T* __restrict__ x, const Acc<T>* gamma, const Acc<T>* mean, \
      const Acc<T>* variance, double eps, T* __restrict__ dx, GradientSums<Acc<T>>* partials,     \
      Layout layout) {                                                                            \
    sum_gradients<T, V, false>(dy, x, nullptr, gamma, mean, variance, eps, dx, nullptr, partials, \
                               layout);                                                           \
  }                                                                                               \
  KERNEL batch_norm_backward_input_##suffix(                                                      \
      const T* __restrict__ dy, const T* __restrict__ x, const Acc<T>* gamma, const Acc<T>* mean, \
      const Acc<T>* variance, double eps, const Acc<T>* dgamma, const Acc<T>* dbeta,              \
      T* __restrict__ dx, Layout layout) {                                                        \
    input_gradient<T, V>(dy, x, gamma, mean, variance, eps, dgamma, dbeta, dx, layout);           \
  }
FOR_EACH_ACCESS(PASSES)

#define MERGES(suffix, A)                                                                         \
  KERNEL batch_norm_statistics_##suffix(const Moments<A>* partials, double momentum, A* mean,     \
                                        A* variance, A* running_mean, A* running_variance,        \
                                        Layout layout) {                                          \
    finish_statistics<A>(partials, momentum, mean, variance, running_mean, running_variance,      \
                         layout);                                                                 \
  }                                                                                               \
  KERNEL batch_norm_backward_parameters_##suffix(const GradientSums<A>* partials,                 \
                                                 const A* variance, double eps, A* dgamma,        \
                                                 A* dbeta, Layout layout) {                       \
    finish_parameters<A>(partials, variance, eps, dgamma, dbeta, layout);                         \
  }
MERGES(f32, float)
MERGES(f64, double)
