// Ops that slide a window over the planes of an image. A thread makes one value.
#include "threads.cuh"

// Along the height or the width. Padding is unbounded, so positions in it take 64 bits.
struct Slide {
  unsigned image, kernel, stride, padding, dilation, places;

  // Where in the image a tap of a window is. It may be outside.
  __device__ __forceinline__ long long source(unsigned place, unsigned tap) const {
    return (long long)place * stride + (long long)tap * dilation - padding;
  }

  __device__ __forceinline__ bool has(long long at) const { return at >= 0 && at < image; }

  __device__ __forceinline__ unsigned clipped(long long at) const {
    return at < 0 ? 0 : at < image ? at : image;
  }

  // The window whose `tap` is `at` this place of the image, or else `places`.
  __device__ __forceinline__ unsigned reader(unsigned at, unsigned tap) const {
    long long start = at - source(0, tap);
    return start < 0 || start % stride != 0 || start / stride >= places ? places : start / stride;
  }

  // The first undilated window that covers `at`, and the first after those that do.
  __device__ __forceinline__ unsigned first_over(unsigned at) const {
    long long start = (long long)at + padding - kernel;
    return start < 0 ? 0 : start / stride + 1;
  }

  __device__ __forceinline__ unsigned end_over(unsigned at) const {
    return min((at + padding) / stride + 1, places);
  }
};

struct Windows {
  Slide down, across;

  __device__ __forceinline__ unsigned area() const { return down.image * across.image; }
  __device__ __forceinline__ unsigned count() const { return down.places * across.places; }
  __device__ __forceinline__ float taps() const { return (float)down.kernel * across.kernel; }

  // Shows `visit` where in its plane each value of an undilated window is that is not padding.
  template <class Visit>
  __device__ __forceinline__ void cover(unsigned y, unsigned x, Visit visit) const {
    unsigned left = across.clipped(across.source(x, 0));
    unsigned right = across.clipped(across.source(x, across.kernel));
    unsigned bottom = down.clipped(down.source(y, down.kernel));
    for (unsigned row = down.clipped(down.source(y, 0)); row < bottom; row++)
      for (unsigned column = left; column < right; column++) visit(row * across.image + column);
  }

  // The first of the greatest values of a window, or else `area`.
  __device__ __forceinline__ unsigned best(const float *plane, unsigned y, unsigned x) const {
    unsigned none = area(), found = none;
    float top = 0.0f;
    cover(y, x, [&](unsigned at) {
      float value = plane[at];
      if (found == none || value > top || (value != value && top == top)) found = at, top = value;
    });
    return found;
  }
};

extern "C" __global__ void im2col(const float *image, float *to, unsigned count, Windows w) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    unsigned window = i % w.count(), depth = i / w.count(), line = depth / w.across.kernel;
    long long y = w.down.source(window / w.across.places, line % w.down.kernel);
    long long x = w.across.source(window % w.across.places, depth % w.across.kernel);
    bool inside = w.down.has(y) && w.across.has(x);
    to[i] = inside ? image[line / w.down.kernel * w.area() + y * w.across.image + x] : 0.0f;
  }
}

extern "C" __global__ void col2im(const float *base, const float *columns, float *to,
                                  unsigned count, Windows w) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    unsigned plane = i / w.area(), row = i % w.area() / w.across.image;
    float sum = base[i];
    for (unsigned high = 0; high < w.down.kernel; high++) {
      unsigned y = w.down.reader(row, high);
      if (y == w.down.places) continue;
      for (unsigned wide = 0; wide < w.across.kernel; wide++) {
        unsigned x = w.across.reader(i % w.across.image, wide);
        unsigned depth = (plane * w.down.kernel + high) * w.across.kernel + wide;
        if (x < w.across.places) sum += columns[depth * w.count() + y * w.across.places + x];
      }
    }
    to[i] = sum;
  }
}

extern "C" __global__ void pool(const float *image, float *to, unsigned count, unsigned greatest,
                                Windows w) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    const float *plane = image + i / w.count() * w.area();
    unsigned y = i % w.count() / w.across.places, x = i % w.across.places;
    if (greatest) {
      unsigned at = w.best(plane, y, x);
      to[i] = at < w.area() ? plane[at] : minus_infinity();
    } else {
      float sum = 0.0f;
      w.cover(y, x, [&](unsigned at) { sum += plane[at]; });
      to[i] = sum / w.taps();
    }
  }
}

extern "C" __global__ void pool_backward(const float *image, const float *gradient, float *to,
                                         unsigned count, unsigned greatest, Windows w) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    unsigned plane = i / w.area(), at = i % w.area();
    unsigned row = at / w.across.image, column = at % w.across.image;
    float sum = 0.0f;
    for (unsigned y = w.down.first_over(row); y < w.down.end_over(row); y++) {
      for (unsigned x = w.across.first_over(column); x < w.across.end_over(column); x++) {
        float grad = gradient[plane * w.count() + y * w.across.places + x];
        if (!greatest) sum += grad / w.taps();
        else if (w.best(image + plane * w.area(), y, x) == at) sum += grad;
      }
    }
    to[i] = sum;
  }
}
