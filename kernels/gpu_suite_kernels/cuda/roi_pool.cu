// Max pooling over regions of interest, as in Fast R-CNN.
#include "common.cuh"

// Filled in by operators/pooling.py.
struct Pooling {
  i64 batch, channels, height, width, regions, out_h, out_w;
};

struct Span {
  i64 begin, end;
};

// The cells that overlap part `index` when `length` cells are cut into `parts` equal parts.
// Whole numbers keep the edges exact. With the last two arguments swapped, this gives the parts
// that overlap a cell.
DEVICE Span overlap(i64 index, i64 parts, i64 length) {
  return {index * length / parts, ceil_div((index + 1) * length, parts)};
}

// Any coordinate, even NaN, becomes a number whose products cannot overflow.
DEVICE i64 to_pixel(double coordinate) {
  constexpr double FAR = 1 << 30;
  return llround(fmin(fmax(coordinate, -FAR), FAR));
}

// A row of `rois` (image, x1, y1, x2, y2), in pixels of the feature map.
struct Region {
  i64 image, left, top, width, height;

  template <class A>
  DEVICE Region(const A* roi, double scale)
      : image(to_pixel(roi[0])), left(to_pixel(roi[1] * scale)), top(to_pixel(roi[2] * scale)),
        width(max(to_pixel(roi[3] * scale) - left + 1, 1ll)),
        height(max(to_pixel(roi[4] * scale) - top + 1, 1ll)) {}
};

template <class T>
DEVICE void pool(const T* __restrict__ x, const Acc<T>* __restrict__ rois, double scale,
                 T* __restrict__ y, i64* __restrict__ argmax, const Pooling& p) {
  GRID_STRIDE(i, p.regions * p.channels * p.out_h * p.out_w) {
    i64 r = i;
    const i64 ow = peel(r, p.out_w), oh = peel(r, p.out_h), c = peel(r, p.channels);
    const Region region(rois + 5 * r, scale);
    Acc<T> best = 0;
    i64 where = -1;
    if (0 <= region.image && region.image < p.batch) {
      const T* plane = x + (region.image * p.channels + c) * p.height * p.width;
      const Span rows = overlap(oh, p.out_h, region.height);
      const Span columns = overlap(ow, p.out_w, region.width);
      const i64 bottom = min(region.top + rows.end, p.height);
      const i64 right = min(region.left + columns.end, p.width);
      for (i64 h = max(region.top + rows.begin, 0ll); h < bottom; ++h) {
        for (i64 w = max(region.left + columns.begin, 0ll); w < right; ++w) {
          const Acc<T> value = widen(plane[h * p.width + w]);
          if (where < 0 || value > best || (isnan(value) && !isnan(best))) {
            best = value;
            where = h * p.width + w;
          }
        }
      }
    }
    y[i] = T(best);
    argmax[i] = where;
  }
}

// Each pixel gathers from the bins that chose it. Scattering would need atomics.
template <class T>
DEVICE void unpool(const T* __restrict__ dy, const Acc<T>* __restrict__ rois, double scale,
                   const i64* __restrict__ argmax, T* __restrict__ dx, const Pooling& p) {
  GRID_STRIDE(i, p.batch * p.channels * p.height * p.width) {
    i64 n = i;
    const i64 w = peel(n, p.width), h = peel(n, p.height), c = peel(n, p.channels);
    Acc<T> sum = 0;
    for (i64 r = 0; r < p.regions; ++r) {
      const Region region(rois + 5 * r, scale);
      const i64 row = h - region.top, column = w - region.left;
      if (region.image != n || row < 0 || row >= region.height) continue;
      if (column < 0 || column >= region.width) continue;
      const Span rows = overlap(row, region.height, p.out_h);
      const Span columns = overlap(column, region.width, p.out_w);
      for (i64 oh = rows.begin; oh < rows.end; ++oh) {
        for (i64 ow = columns.begin; ow < columns.end; ++ow) {
          const i64 bin = ((r * p.channels + c) * p.out_h + oh) * p.out_w + ow;
          if (argmax[bin] == h * p.width + w) sum += widen(dy[bin]);
        }
      }
    }
    dx[i] = T(sum);
  }
}

#define KERNELS(suffix, T)                                                                    \
  KERNEL roi_pool_##suffix(const T* x, const Acc<T>* rois, double scale, T* y, i64* argmax,   \
                           Pooling pooling) {                                                 \
    pool(x, rois, scale, y, argmax, pooling);                                                 \
  }                                                                                           \
  KERNEL roi_pool_backward_##suffix(const T* dy, const Acc<T>* rois, double scale,            \
                                    const i64* argmax, T* dx, Pooling pooling) {              \
    unpool(dy, rois, scale, argmax, dx, pooling);                                             \
  }
FOR_EACH_DTYPE(KERNELS)
