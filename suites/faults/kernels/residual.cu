// A fused residual block, y = relu(x - mean(x)) + x, with one row for each thread.
// The row stays in registers, which is fine for the default block of 256 and too much for 1,024.
constexpr int WIDTH = 80;

extern "C" __global__ void residual_fused(const float* x, float* y, int rows) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float values[WIDTH], mean = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) mean += values[i] = x[row * WIDTH + i];
    mean /= WIDTH;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) y[row * WIDTH + i] = fmaxf(values[i] - mean, 0) + values[i];
}
