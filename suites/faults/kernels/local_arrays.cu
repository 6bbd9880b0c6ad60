// The most common value of each row. The driver reserves a kernel's local array for every thread
// that the card can hold, however few are launched, and keeps it until the process ends.
template <int BINS>
__device__ __forceinline__ void mode(const int* values, int* modes, int width, int levels) {
    int counts[BINS], best = 0;
    for (int level = 0; level < levels; ++level) counts[level] = 0;
    for (int i = 0; i < width; ++i) {
        const int value = values[threadIdx.x * width + i];
        if (++counts[value] > counts[best]) best = value;
    }
    modes[threadIdx.x] = best;
}

// 128 KiB a thread: 33 GiB on an H100.
extern "C" __global__ void row_mode(const int* values, int* modes, int width, int levels) {
    mode<32768>(values, modes, width, levels);
}

extern "C" __global__ void row_mode_fixed(const int* values, int* modes, int width, int levels) {
    mode<64>(values, modes, width, levels);
}
