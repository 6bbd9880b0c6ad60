// Batch-norm forward in float16, launched with 1,024 threads. Each thread centres 72 values.
// The optimiser folds the named values into a running sum. A debug build keeps each in a register.
typedef unsigned short half_bits;

__device__ __forceinline__ float widen(half_bits bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ half_bits narrow(float value) {
    half_bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#define EIGHT(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7)
// The numbers are octal: 000 to 0107.
#define EACH(DO) EIGHT(DO, 00) EIGHT(DO, 01) EIGHT(DO, 02) EIGHT(DO, 03) EIGHT(DO, 04) \
                 EIGHT(DO, 05) EIGHT(DO, 06) EIGHT(DO, 07) EIGHT(DO, 010)
#define LOAD(i) const float v##i = widen(row[i]);
#define ADD(i) +v##i
#define FORWARD                                                                          \
    const half_bits* row = x + threadIdx.x * 72;                                         \
    EACH(LOAD)                                                                           \
    const float mean = (0 EACH(ADD)) / 72;                                               \
    _Pragma("unroll 1") for (int i = 0; i < 72; ++i)                                     \
        y[threadIdx.x * 72 + i] = narrow(widen(row[i]) - mean);

extern "C" __global__ void batch_norm_half(const half_bits* x, half_bits* y) { FORWARD }

extern "C" __global__ void __launch_bounds__(1024)
    batch_norm_half_fixed(const half_bits* x, half_bits* y) { FORWARD }
