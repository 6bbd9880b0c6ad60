// Batch-norm backward with global statistics: dx = dy * gamma / sqrt(variance + eps), and dgamma.
// One block for each channel. Each thread keeps its share of the gradient in registers.
constexpr int TILE = 80;

__device__ __forceinline__ void backward(const double* dy, const double* x, double scale,
                                         double* dx, double* dgamma) {
    const int first = blockIdx.x * blockDim.x * TILE + threadIdx.x;
    double gradient[TILE], sum = 0;
#pragma unroll
    for (int i = 0; i < TILE; ++i) {
        gradient[i] = dy[first + i * blockDim.x];
        sum += gradient[i] * x[first + i * blockDim.x];
    }
    atomicAdd(dgamma + blockIdx.x, sum);
#pragma unroll
    for (int i = 0; i < TILE; ++i) dx[first + i * blockDim.x] = gradient[i] * scale;
}

// Nothing tells the compiler about the 512 threads, so it takes more registers than they leave.
extern "C" __global__ void batch_norm_backward(const double* dy, const double* x, double scale,
                                               double* dx, double* dgamma) {
    backward(dy, x, scale, dx, dgamma);
}

extern "C" __global__ void __launch_bounds__(512)
    batch_norm_backward_fixed(const double* dy, const double* x, double scale, double* dx,
                              double* dgamma) {
    backward(dy, x, scale, dx, dgamma);
}
