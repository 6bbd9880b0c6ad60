// out = a + b for operands of any strides. A broadcast axis has stride 0.
#include "common.cuh"

constexpr int MAX_AXES = 6;

// Filled in by operators/broadcast.py. Axis 0 is the innermost; strides count elements.
struct Axes {
  i64 count;
  i64 length[MAX_AXES], a_stride[MAX_AXES], b_stride[MAX_AXES];
};

// V elements along the innermost axis, whose stride is 0 or 1 whenever V > 1.
template <int V, class T> DEVICE Pack<T, V> gather(const T* first, i64 stride) {
  if (stride != 0) return load<V>(first, 0);
  Pack<T, V> repeated;
#pragma unroll
  for (int v = 0; v < V; ++v) repeated.at[v] = *first;
  return repeated;
}

template <class T, int V>
DEVICE void broadcast_add(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ out,
                          i64 count, const Axes& axes) {
  GRID_STRIDE(pack, count / V) {
    i64 rest = pack * V, a_at = 0, b_at = 0;
#pragma unroll
    for (int axis = 0; axis < MAX_AXES; ++axis) {
      const bool outermost = axis + 1 == axes.count;
      const i64 above = outermost ? 0 : rest / axes.length[axis];
      const i64 index = rest - above * axes.length[axis];
      a_at += index * axes.a_stride[axis];
      b_at += index * axes.b_stride[axis];
      if (outermost) break;
      rest = above;
    }
    store(out, pack,
          apply<T, V>([](Acc<T> u, Acc<T> v) { return u + v; },
                      gather<V>(a + a_at, axes.a_stride[0]),
                      gather<V>(b + b_at, axes.b_stride[0])));
  }
}

#define KERNELS(suffix, T, V)                                                            \
  KERNEL broadcast_add_##suffix(const T* a, const T* b, T* out, i64 count, Axes axes) {  \
    broadcast_add<T, V>(a, b, out, count, axes);                                         \
  }
FOR_EACH_ACCESS(KERNELS)
