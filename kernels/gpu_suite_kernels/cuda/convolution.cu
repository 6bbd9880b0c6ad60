// Convolution as a matrix product: these kernels move values between an (N, C, H, W) image and
// its patches, a matrix of (N, out_h, out_w) rows and (C, kernel_h, kernel_w) columns.
#include "common.cuh"

// Mirrors `Geometry` in geometry.py.
struct Geometry {
  i64 batch, channels, height, width;
  i64 kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, out_h, out_w;
};

template <class T>
DEVICE void extract_patches(const T* __restrict__ x, T* __restrict__ patches, const Geometry& g) {
  GRID_STRIDE(i, g.batch * g.out_h * g.out_w * g.channels * g.kernel_h * g.kernel_w) {
    i64 n = i;
    const i64 kw = peel(n, g.kernel_w), kh = peel(n, g.kernel_h), c = peel(n, g.channels);
    const i64 ow = peel(n, g.out_w), oh = peel(n, g.out_h);
    const i64 h = oh * g.stride_h + kh - g.pad_h, w = ow * g.stride_w + kw - g.pad_w;
    const bool inside = 0 <= h && h < g.height && 0 <= w && w < g.width;
    patches[i] = inside ? x[((n * g.channels + c) * g.height + h) * g.width + w] : T(0.0f);
  }
}

// Each pixel gathers from the patches that cover it. Scattering would need atomics.
template <class T>
DEVICE void fold_patches(const T* __restrict__ dpatches, T* __restrict__ dx, const Geometry& g) {
  GRID_STRIDE(i, g.batch * g.channels * g.height * g.width) {
    i64 n = i;
    const i64 w = peel(n, g.width) + g.pad_w, h = peel(n, g.height) + g.pad_h;
    const i64 c = peel(n, g.channels);
    const i64 last_oh = min(h / g.stride_h, g.out_h - 1);
    const i64 last_ow = min(w / g.stride_w, g.out_w - 1);
    Acc<T> sum = 0;
    for (i64 oh = last_oh; oh >= 0 && h - oh * g.stride_h < g.kernel_h; --oh) {
      for (i64 ow = last_ow; ow >= 0 && w - ow * g.stride_w < g.kernel_w; --ow) {
        const i64 row = (n * g.out_h + oh) * g.out_w + ow;
        const i64 kh = h - oh * g.stride_h, kw = w - ow * g.stride_w;
        sum += widen(dpatches[((row * g.channels + c) * g.kernel_h + kh) * g.kernel_w + kw]);
      }
    }
    dx[i] = T(sum);
  }
}

#define KERNELS(suffix, T)                                                      \
  KERNEL extract_patches_##suffix(const T* x, T* patches, Geometry geometry) {  \
    extract_patches(x, patches, geometry);                                      \
  }                                                                             \
  KERNEL fold_patches_##suffix(const T* dpatches, T* dx, Geometry geometry) {   \
    fold_patches(dpatches, dx, geometry);                                       \
  }
FOR_EACH_DTYPE(KERNELS)
