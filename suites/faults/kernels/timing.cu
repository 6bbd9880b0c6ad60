// Kernels for the faults about order and time. Every wait is bounded.
__device__ __forceinline__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// Stands for any long computation.
extern "C" __global__ void slow_fill(float* y, float value, int milliseconds) {
    for (const auto start = now(); now() - start < milliseconds * 1000000ull;) {}
    y[threadIdx.x] = value;
}

extern "C" __global__ void add_to_total(const float* x, float* total) {
    if (threadIdx.x == 0) atomicAdd(total, x[blockIdx.x]);
}

extern "C" __global__ void divide_by_total(float* x, const float* total) {
    if (threadIdx.x == 0) x[blockIdx.x] /= *total;
}

// Both steps in one launch, with a home-made barrier between them. That works only while all the
// blocks are on the card at once. Where real code would hang, this gives up after 50 ms.
extern "C" __global__ void normalise(float* x, volatile float* total, volatile int* arrived) {
    if (threadIdx.x == 0) {
        atomicAdd((float*)total, x[blockIdx.x]);
        __threadfence();
        atomicAdd((int*)arrived, 1);
        for (const auto start = now(); *arrived < gridDim.x && now() - start < 50000000;) {}
        x[blockIdx.x] /= *total;
    }
    __syncthreads();
}
