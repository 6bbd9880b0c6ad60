// Operators that treat every element alike: fill, maps and their gradients, sums, and SGD.
#include "common.cuh"

// out[i] = f(in[i]...). `out` may be one of the inputs. Moves 16 bytes at a time if every array
// is aligned for it; what remains goes one element at a time.
template <class T, class F, class... In> DEVICE void map(F f, T* out, i64 count, const In*... in) {
  constexpr int V = 16 / sizeof(T);
  const bool aligned = (reinterpret_cast<i64>(out) | ... | reinterpret_cast<i64>(in)) % 16 == 0;
  const i64 packs = aligned ? count / V : 0;
  GRID_STRIDE(i, packs) store(out, i, apply<T, V>(f, load<V>(in, i)...));
  GRID_STRIDE(i, count - packs * V) out[packs * V + i] = T(f(widen(in[packs * V + i])...));
}

struct Relu {
  template <class A> DEVICE static A value(A x) { return relu(x); }
  template <class A> DEVICE static A gradient(A dy, A x) { return x > A(0) ? dy : A(0); }
};

struct Square {
  template <class A> DEVICE static A value(A x) { return x * x; }
  template <class A> DEVICE static A gradient(A dy, A x) { return dy * (x + x); }
};

struct Sigmoid {
  template <class A> DEVICE static A value(A x) { return A(1) / (A(1) + exp(-x)); }
  template <class A> DEVICE static A gradient(A dy, A x) {
    const A y = value(-fabs(x));  // the slope is even, and on this side 1 - y does not cancel
    return dy * y * (A(1) - y);
  }
};

struct Tanh {
  template <class A> DEVICE static A value(A x) { return tanh(x); }
  template <class A> DEVICE static A gradient(A dy, A x) {
    return A(4) * Sigmoid::gradient(dy, x + x);
  }
};

#define MAP(name, Function, suffix, T)                                                     \
  KERNEL name##_##suffix(const T* x, T* y, i64 count) {                                    \
    map([](Acc<T> v) { return Function::value(v); }, y, count, x);                         \
  }                                                                                        \
  KERNEL name##_backward_##suffix(const T* dy, const T* x, T* dx, i64 count) {             \
    map([](Acc<T> g, Acc<T> v) { return Function::gradient(g, v); }, dx, count, dy, x);    \
  }

#define KERNELS(suffix, T)                                                                 \
  MAP(relu, Relu, suffix, T)                                                               \
  MAP(square, Square, suffix, T)                                                           \
  MAP(sigmoid, Sigmoid, suffix, T)                                                         \
  MAP(tanh, Tanh, suffix, T)                                                               \
  KERNEL fill_##suffix(double value, T* out, i64 count) {                                  \
    const T rounded = T(value);                                                            \
    map([=] { return rounded; }, out, count);                                              \
  }                                                                                        \
  KERNEL add_##suffix(const T* a, const T* b, T* out, i64 count) {                         \
    map([](Acc<T> u, Acc<T> v) { return u + v; }, out, count, a, b);                       \
  }                                                                                        \
  KERNEL sgd_##suffix(const T* gradient, double learning_rate, double weight_decay,        \
                      T* weight, i64 count) {                                              \
    const Acc<T> rate = learning_rate, decay = weight_decay;                               \
    map([=](Acc<T> w, Acc<T> g) { return w - rate * (g + decay * w); }, weight, count,     \
        weight, gradient);                                                                 \
  }
FOR_EACH_DTYPE(KERNELS)
