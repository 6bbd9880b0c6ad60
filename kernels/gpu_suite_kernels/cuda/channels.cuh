// The passes over an (N, C, plane) tensor that batch norm and the residual block share.
//
// Each channel is cut into `splits` slices, and a team of up to 32 lanes walks one slice. Small
// planes get small teams, so a warp then covers neighbouring channels and its accesses still
// coalesce. A team reduces by shuffles and writes one partial result; a second kernel merges the
// partial results. No atomics are involved, so every run on every card adds in the same order.
#pragma once
#include "common.cuh"

// Mirrors `Layout` in operators/channels.py. Lengths count packs, not elements.
struct Layout {
  i64 batch, channels, plane;
  i64 team;    // lanes in a team: a power of two, at most min(plane, WARP)
  i64 splits;  // slices in a channel
  i64 slice;   // length of a slice

  // Whole warps, because shuffles need every lane. The surplus lanes get no work.
  DEVICE i64 threads() const { return ceil_div(channels * splits * team, WARP) * WARP; }
};

// One lane's way through its team's slice. Only the start needs divisions.
struct Walk {
  i64 channel;
  i64 partial;  // where the team's result goes: split * channels + channel
  i64 steps;    // packs that this lane visits
  bool leads;   // whether this lane writes the team's result
  i64 offset, in_plane, plane, team, to_next_image;

  DEVICE Walk(const Layout& layout, i64 thread)
      : plane(layout.plane), team(layout.team), to_next_image((layout.channels - 1) * plane) {
    const int shift = __ffs(int(team)) - 1;
    const i64 lane = thread & (team - 1);
    partial = thread >> shift;
    channel = partial % layout.channels;
    const i64 split = partial / layout.channels;
    const i64 first = split * layout.slice + lane;
    const i64 end = min((split + 1) * layout.slice, layout.batch * plane);
    steps = max(end - first + team - 1, 0ll) >> shift;
    leads = lane == 0 && split < layout.splits;
    in_plane = first % plane;
    offset = (first / plane * layout.channels + channel) * plane + in_plane;
  }

  DEVICE i64 next() {
    const i64 current = offset;
    offset += team;
    in_plane += team;
    if (in_plane >= plane) {
      in_plane -= plane;
      offset += to_next_image;
    }
    return current;
  }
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
    Walk walk(layout, thread);
    const A centre = mean[walk.channel], shift = beta[walk.channel];
    const A scale = gamma[walk.channel] * inverse_deviation(variance[walk.channel], eps);
#pragma unroll 4
    for (i64 step = 0; step < walk.steps; ++step) {
      const i64 at = walk.next();
      auto out = apply<T, V>([=](A value) { return fma(value - centre, scale, shift); },
                             load<V>(x, at));
      // `out` is rounded to T before the sum, which makes fused and unfused results identical.
      if constexpr (RESIDUAL)
        out = apply<T, V>([](A a, A b) { return relu(a + b); }, out, load<V>(shortcut, at));
      store(y, at, out);
    }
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
// dshortcut. With GLOBAL statistics dx does not depend on the sums, so this pass writes it too.
template <class T, int V, bool RESIDUAL, bool GLOBAL>
DEVICE void sum_gradients(const T* __restrict__ dy, const T* __restrict__ x,
                          const T* __restrict__ y, const Acc<T>* gamma, const Acc<T>* mean,
                          const Acc<T>* variance, double eps, T* __restrict__ dx,
                          T* __restrict__ dshortcut, GradientSums<Acc<T>>* partials,
                          const Layout& layout) {
  using A = Acc<T>;
  GRID_STRIDE(thread, layout.threads()) {
    Walk walk(layout, thread);
    const A centre = mean[walk.channel];
    const A scale = gamma[walk.channel] * inverse_deviation(variance[walk.channel], eps);
    GradientSums<A> sums{};
#pragma unroll 4
    for (i64 step = 0; step < walk.steps; ++step) {
      const i64 at = walk.next();
      const auto input = load<V>(x, at);
      auto gradient = load<V>(dy, at);
      if constexpr (RESIDUAL) {
        gradient = apply<T, V>([](A g, A out) { return out > A(0) ? g : A(0); }, gradient,
                               load<V>(y, at));
        store(dshortcut, at, gradient);
      }
      if constexpr (GLOBAL) store(dx, at, apply<T, V>([=](A g) { return g * scale; }, gradient));
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const A g = widen(gradient.at[v]);
        sums.dy += g;
        sums.dy_times_centred_x = fma(g, widen(input.at[v]) - centre, sums.dy_times_centred_x);
      }
    }
    sums = warp_sum(sums, layout.team);
    if (walk.leads) partials[walk.partial] = sums;
  }
}
