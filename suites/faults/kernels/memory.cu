// Kernels for the faults about memory. Each is launched with one thread for each element.
__device__ __forceinline__ int element() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void accumulate(const float* x, float* total, int count) {
    if (element() < count) atomicAdd(total, x[element()]);
}

extern "C" __global__ void scale(const float* x, float* y, float factor, int count) {
    if (element() < count) y[element()] = factor * x[element()];
}

// Off by one.
extern "C" __global__ void ramp(float* y, int count) {
    if (element() <= count) y[element()] = element();
}

extern "C" __global__ void ramp_fixed(float* y, int count) {
    if (element() < count) y[element()] = element();
}

// Trusts its labels: one that is out of range is a write far outside `weights`.
extern "C" __global__ void update_rows(float* weights, const unsigned* labels, float step,
                                       size_t width, int count) {
    if (element() < count) atomicAdd(weights + labels[element()] * width, step);
}
