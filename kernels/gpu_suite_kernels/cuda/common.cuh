// What every kernel shares: number types, grid-stride loops, 16-byte accesses and reductions.
#pragma once
#include <cuda_fp16.h>

using i64 = long long;

constexpr int WARP = 32;
constexpr int BLOCK = 256;  // the same number as in operators/launch.py

// The declared bound makes the compiler fit its registers to the block, in every build.
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define DEVICE __device__ __forceinline__

// Instantiate a file's kernels: `define(suffix, T)` for each dtype ...
#define FOR_EACH_DTYPE(define) define(f16, __half) define(f32, float) define(f64, double)

// ... or `define(suffix, T, V)` for each dtype, one element and 16 bytes at a time.
#define FOR_EACH_ACCESS(define)                    \
  define(f16, __half, 1) define(f16x8, __half, 8)  \
  define(f32, float, 1) define(f32x4, float, 4)    \
  define(f64, double, 1) define(f64x2, double, 2)

// float16 is a storage format: arithmetic on it happens in float32.
template <class T> struct Accumulator { using type = T; };
template <> struct Accumulator<__half> { using type = float; };
template <class T> using Acc = typename Accumulator<T>::type;

template <class T> DEVICE Acc<T> widen(T value) { return static_cast<Acc<T>>(value); }

// Lets NaN through, where fmax would hide it.
template <class A> DEVICE A relu(A value) { return value < A(0) ? A(0) : value; }

DEVICE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// Take the last coordinate, of the given length, off a flat index.
DEVICE i64 peel(i64& index, i64 length) {
  const i64 coordinate = index % length;
  index /= length;
  return coordinate;
}

DEVICE i64 grid_thread() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }
DEVICE i64 grid_threads() { return i64(gridDim.x) * BLOCK; }

#define GRID_STRIDE(i, count) \
  _Pragma("unroll 1") for (i64 i = grid_thread(); i < (count); i += grid_threads())

// V neighbouring elements, moved by one instruction.
template <class T, int V> struct alignas(sizeof(T) * V) Pack { T at[V]; };

template <int V, class T> DEVICE Pack<T, V> load(const T* base, i64 pack) {
  return reinterpret_cast<const Pack<T, V>*>(base)[pack];
}

template <int V, class T> DEVICE void store(T* base, i64 pack, Pack<T, V> value) {
  reinterpret_cast<Pack<T, V>*>(base)[pack] = value;
}

template <class P> struct Two { P first, second; };
template <class P> struct Three { P first, second, third; };

// use(step, fetch(step)) for each step, in order. Several fetches are issued before the first is
// used: one short load for each thread is too little in flight to keep the memory busy.
template <int V, class Fetch, class Use> DEVICE void pipeline(int steps, Fetch fetch, Use use) {
  constexpr int DEPTH = V == 1 ? 8 : 2;
  int step = 0;
#pragma unroll 1
  for (; step + DEPTH <= steps; step += DEPTH) {
    decltype(fetch(0)) fetched[DEPTH];
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) fetched[d] = fetch(step + d);
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) use(step + d, fetched[d]);
  }
#pragma unroll 1
  for (; step < steps; ++step) use(step, fetch(step));
}

// Apply `f` to each position of the packs, in the accumulator type, and round once.
template <class T, int V, class F, class... Packs> DEVICE Pack<T, V> apply(F f, Packs... in) {
  Pack<T, V> out;
#pragma unroll
  for (int v = 0; v < V; ++v) out.at[v] = T(f(widen(in.at[v])...));
  return out;
}

// The value of the lane whose index differs by `mask`. Structs overload this.
template <class A> DEVICE A exchange(A value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

// Sum over each group of `width` neighbouring lanes, a power of two. The whole warp must call it.
template <class S> DEVICE S warp_sum(S value, int width = WARP) {
  for (int mask = width / 2; mask > 0; mask /= 2) value = value + exchange(value, mask);
  return value;
}

// Sum over the block, in a fixed order. The whole block must call it; thread 0 gets the result.
template <class S> DEVICE S block_sum(S value) {
  constexpr int WARPS = BLOCK / WARP;
  __shared__ S of_warp[WARPS];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  return warp_sum(of_warp[threadIdx.x % WARPS], WARPS);
}
