// The passes over an (N, C, plane) tensor that batch norm and the residual block share.
//
// A channel is cut into tiles: bands of images, times pieces of the plane. A team of up to 32
// lanes takes one tile, and each lane walks through it with a constant stride:
//
//   along   the tile is a long piece of one plane, and a whole warp moves along it;
//   down    the tile is one pack for each lane, in many images. Neighbouring teams take
//           neighbouring pieces and channels, so accesses coalesce however small the plane is.
//
// A team reduces by shuffles and writes one partial result, which a second kernel merges with the
// others. No atomics are involved, so every run on every card adds in the same order.
#pragma once
#include "common.cuh"

// Mirrors `Layout` in operators/channels.py. Lengths count packs, not elements.
struct Layout {
  i64 batch, channels, plane;
  i64 team;           // lanes in a team: a power of two, at most WARP
  i64 bands, band;    // the number of bands, and the images in each: 1 when walking along
  i64 pieces, piece;  // the number of pieces, and the length of each: `team` when walking down

  // Whole warps, because shuffles need every lane. The surplus lanes get no work.
  DEVICE i64 threads() const { return ceil_div(bands * channels * pieces * team, WARP) * WARP; }
};

// One lane's way through its team's tile.
struct Walk {
  i64 tile;  // (band, channel, piece) as one index: where the team's result goes
  i64 channel, first, stride;
  int steps;
  bool leads;  // whether this lane writes the team's result

  DEVICE Walk(const Layout& layout, i64 thread) {
    const i64 lane = thread & (layout.team - 1);
    i64 rest = tile = thread >> (__ffs(int(layout.team)) - 1);
    const i64 begin = peel(rest, layout.pieces) * layout.piece;
    channel = peel(rest, layout.channels);
    const i64 image = rest * layout.band;
    first = (image * layout.channels + channel) * layout.plane + begin + lane;
    leads = lane == 0 && image < layout.batch;
    if (layout.piece > layout.team) {
      stride = WARP;
      steps = ceil_div(min(layout.piece, layout.plane - begin) - lane, WARP);
    } else {
      stride = layout.channels * layout.plane;
      steps = max(min(layout.band, layout.batch - image), 0ll);
    }
  }

  DEVICE i64 at(int step) const { return first + step * stride; }
};

template <class A> DEVICE A inverse_deviation(A variance, double eps) {
  return A(1) / sqrt(variance + A(eps));
}

// y = batch_norm(x), or relu(batch_norm(x) + shortcut) when RESIDUAL.
template <class T, int V, bool RESIDUAL>
DEVICE void normalize(const T* __restrict__ x, const T* __restrict__ shortcut, const Acc<T>* gamma,
                      const Acc<T>* beta, const Acc<T>* mean, const Acc<T>* variance, double eps,
                      T* __restrict__ y, const Layout& layout) {
  using A = Acc<T>;
  GRID_STRIDE(thread, layout.threads()) {
    const Walk walk(layout, thread);
    const A centre = mean[walk.channel], shift = beta[walk.channel];
    const A scale = gamma[walk.channel] * inverse_deviation(variance[walk.channel], eps);
    const auto fetch = [&](int step) {
      Two<Pack<T, V>> in{load<V>(x, walk.at(step))};
      if constexpr (RESIDUAL) in.second = load<V>(shortcut, walk.at(step));
      return in;
    };
    pipeline<V>(walk.steps, fetch, [&](int step, Two<Pack<T, V>> in) {
      auto out = apply<T, V>([=](A value) { return fma(value - centre, scale, shift); }, in.first);
      // `out` is rounded to T before the sum, which makes fused and unfused results identical.
      if constexpr (RESIDUAL)
        out = apply<T, V>([](A a, A b) { return relu(a + b); }, out, in.second);
      store(y, walk.at(step), out);
    });
  }
}

// What the gradients of beta and gamma are made from.
template <class A> struct GradientSums {
  A dy, dy_times_centred_x;

  DEVICE GradientSums operator+(GradientSums other) const {
    return {dy + other.dy, dy_times_centred_x + other.dy_times_centred_x};
  }
};

template <class A> DEVICE GradientSums<A> exchange(GradientSums<A> sums, int mask) {
  return {exchange(sums.dy, mask), exchange(sums.dy_times_centred_x, mask)};
}

// The first backward pass. When RESIDUAL, dy goes back through the ReLU first, which gives
// dshortcut. With global statistics dx does not depend on the sums, so this pass writes it too;
// otherwise `dx` is null.
template <class T, int V, bool RESIDUAL>
DEVICE void sum_gradients(const T* __restrict__ dy, const T* __restrict__ x,
                          const T* __restrict__ y, const Acc<T>* gamma, const Acc<T>* mean,
                          const Acc<T>* variance, double eps, T* __restrict__ dx,
                          T* __restrict__ dshortcut, GradientSums<Acc<T>>* partials,
                          const Layout& layout) {
  using A = Acc<T>;
  GRID_STRIDE(thread, layout.threads()) {
    const Walk walk(layout, thread);
    const A centre = mean[walk.channel];
    const A scale = gamma[walk.channel] * inverse_deviation(variance[walk.channel], eps);
    GradientSums<A> sums{};
    const auto fetch = [&](int step) {
      Three<Pack<T, V>> in{load<V>(dy, walk.at(step)), load<V>(x, walk.at(step))};
      if constexpr (RESIDUAL) in.third = load<V>(y, walk.at(step));
      return in;
    };
    pipeline<V>(walk.steps, fetch, [&](int step, Three<Pack<T, V>> in) {
      auto [gradient, input, output] = in;
      if constexpr (RESIDUAL) {
        gradient = apply<T, V>([](A g, A out) { return out > A(0) ? g : A(0); }, gradient, output);
        store(dshortcut, walk.at(step), gradient);
      }
      if (dx) store(dx, walk.at(step), apply<T, V>([=](A g) { return g * scale; }, gradient));
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const A g = widen(gradient.at[v]);
        sums.dy += g;
        sums.dy_times_centred_x = fma(g, widen(input.at[v]) - centre, sums.dy_times_centred_x);
      }
    });
    sums = warp_sum(sums, layout.team);
    if (walk.leads) partials[walk.tile] = sums;
  }
}
