// GAIN comes from a generated header.
#ifndef GAIN
#define GAIN 1
#endif

extern "C" __global__ void amplify(float* x) { x[threadIdx.x] *= GAIN; }
