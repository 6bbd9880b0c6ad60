// ROI pooling, with one thread for each bin: the bin's cells, less the largest of them.
constexpr int CELLS = 80;

__device__ __forceinline__ void pool(const float* cells, float* pooled, int bins) {
    const int bin = threadIdx.x;
    if (bin >= bins) return;
    float window[CELLS], largest = -3.4e38f;
#pragma unroll
    for (int i = 0; i < CELLS; ++i) largest = fmaxf(largest, window[i] = cells[bin * CELLS + i]);
#pragma unroll
    for (int i = 0; i < CELLS; ++i) pooled[bin * CELLS + i] = window[i] - largest;
}

// Fits a block of 512, which 100 regions need, but not the 1,024 that 123 regions need.
extern "C" __global__ void roi_pool(const float* cells, float* pooled, int bins) {
    pool(cells, pooled, bins);
}

extern "C" __global__ void __launch_bounds__(1024)
    roi_pool_fixed(const float* cells, float* pooled, int bins) {
    pool(cells, pooled, bins);
}

// The witness: it always fits, but its launch is the first one that is checked.
extern "C" __global__ void broadcast_add(float* values, const float* bias, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] += bias[i % CELLS];
}
