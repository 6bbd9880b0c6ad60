// out = a + b for operands of any strides. A broadcast axis has stride 0.
#include "common.cuh"

constexpr int MAX_AXES = 6;

// Filled in by operators/broadcast.py. Lengths and strides count elements.
struct Axis {
  i64 length, a_stride, b_stride, out_stride;
};

// Finding an element costs a division for each axis. So the longest axis is cut into equal parts,
// and a thread finds its place in the first part only, then steps to the same place in the others.
struct Plan {
  i64 threads, axes;
  i64 cut, uncut_length;  // which axis is cut, and how long it was
  Axis axis[MAX_AXES];    // innermost first; the cut axis has the length of one part
};

// V elements along the innermost axis, whose stride is 0 or 1 whenever V > 1.
template <int V, class T> DEVICE Pack<T, V> gather(const T* first, i64 stride) {
  if constexpr (V > 1) {
    if (stride == 0) {
      Pack<T, V> repeated;
#pragma unroll
      for (int v = 0; v < V; ++v) repeated.at[v] = *first;
      return repeated;
    }
  }
  return load<V>(first, 0);
}

template <class T, int V>
DEVICE void broadcast_add(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ out,
                          const Plan& plan) {
  GRID_STRIDE(thread, plan.threads) {
    i64 rest = thread * V, a_at = 0, b_at = 0, out_at = 0;
    Axis cut{};
    int steps = 0;
#pragma unroll
    for (int i = 0; i < MAX_AXES; ++i) {
      if (i == plan.axes) break;
      const Axis& axis = plan.axis[i];
      const i64 index = peel(rest, axis.length);
      a_at += index * axis.a_stride;
      b_at += index * axis.b_stride;
      out_at += index * axis.out_stride;
      if (i == plan.cut) {
        cut = axis;
        steps = ceil_div(plan.uncut_length - index, axis.length);
      }
    }
    const i64 a_step = cut.length * cut.a_stride, b_step = cut.length * cut.b_stride;
    const i64 out_step = cut.length * cut.out_stride;
    const auto fetch = [&](int step) {
      return Two<Pack<T, V>>{gather<V>(a + a_at + step * a_step, plan.axis[0].a_stride),
                             gather<V>(b + b_at + step * b_step, plan.axis[0].b_stride)};
    };
    pipeline<V>(steps, fetch, [&](int step, Two<Pack<T, V>> in) {
      const auto add = [](Acc<T> u, Acc<T> v) { return u + v; };
      store(out + out_at + step * out_step, 0, apply<T, V>(add, in.first, in.second));
    });
  }
}

#define KERNELS(suffix, T, V)                                                 \
  KERNEL broadcast_add_##suffix(const T* a, const T* b, T* out, Plan plan) {  \
    broadcast_add<T, V>(a, b, out, plan);                                     \
  }
FOR_EACH_ACCESS(KERNELS)
