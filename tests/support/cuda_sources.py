"""CUDA sources whose register counts the tests of ``gpu-suite budget`` control."""

# Holds LIVE values across a loop, so that it takes about that many registers, or all it may.
CROWD = """
template <int LIVE> __device__ __forceinline__ void crowd(float* x, int rounds) {
    float v[LIVE];
#pragma unroll
    for (int i = 0; i < LIVE; ++i) v[i] = x[i];
#pragma unroll 1
    for (int r = 0; r < rounds; ++r) {
#pragma unroll
        for (int i = 0; i < LIVE; ++i) v[i] = v[i] * v[(i + 1) % LIVE] + 1.0f;
    }
    if (rounds > 0) {
#pragma unroll
        for (int i = 0; i < LIVE; ++i) x[i] = v[i];
    }
}
"""


def kernel(name, live, attribute=""):
    """A kernel to follow CROWD."""
    head = f'extern "C" __global__ void {attribute} {name}(float* x, int rounds)'
    return f"{head} {{ crowd<{live}>(x, rounds); }}\n"


def capped(registers):
    """A kernel that wants more registers than this, and so takes nearly all of them."""
    return kernel(f"capped_{registers}", registers + 8, f"__maxnreg__({registers})")
