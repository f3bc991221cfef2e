// What CUDA gives a kernel, for g++. It includes no header, which keeps each build quick.

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads, blocks)
#define __align__(n) __attribute__((aligned(n)))
// The alignment leaves a gap after each array, so that running off its end is seen.
#define __shared__ static __attribute__((section("shared_memory"), aligned(1024)))

struct Index { unsigned x; };

extern "C" {
Index machine_thread(), machine_block();
void machine_barrier(int line);
unsigned long long machine_shuffle(unsigned mask, unsigned long long word, int lane, int line);
void machine_atomic(void* place, unsigned long size);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(fabs)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(tan)
BINARY(fmod) BINARY(copysign) BINARY(pow) BINARY(atan2)
double fma(double, double, double);
float fmaf(float, float, float);
}

#define threadIdx machine_thread()
#define blockIdx machine_block()
#define __syncthreads() machine_barrier(__LINE__)
#define __popcll __builtin_popcountll
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
inline float __fmul_rn(float x, float y) { return x * y; }
inline double __dmul_rn(double x, double y) { return x * y; }

#define UNWATCHED __attribute__((no_sanitize_thread))

template <class T> UNWATCHED T exchange_with(unsigned mask, T x, int lane, int line) {
  static_assert(sizeof(T) >= 4, "CUDA has no narrower shuffle");
  union { unsigned long long word; T value; } both = {0};
  both.value = x;
  both.word = machine_shuffle(mask, both.word, lane, line);
  return both.value;
}
#define LANE int(threadIdx.x % 32)
#define __shfl_sync(mask, x, lane) exchange_with(mask, x, (lane) % 32, __LINE__)
#define __shfl_xor_sync(mask, x, bits) exchange_with(mask, x, LANE ^ (bits), __LINE__)
#define __shfl_up_sync(mask, x, by) exchange_with(mask, x, LANE - (LANE < (by) ? 0 : (by)), __LINE__)

template <class T, class Change> UNWATCHED T update(T* place, Change change) {
  machine_atomic(place, sizeof(T));
  const T old = *place;
  *place = change(old);
  return old;
}
template <class T> T atomicAdd(T* place, T x) {
  return update(place, [x](T old) { return T(old + x); });
}
inline int atomicAdd(int* place, int x) { return atomicAdd((unsigned*)place, unsigned(x)); }
// In device memory, the real one flushes subnormal operands and results to zero.
inline float atomicAdd(float* place, float x) {
  auto flushed = [](float y) { return fabsf(y) < 0x1p-126f ? copysignf(0, y) : y; };
  return update(place, [=](float old) { return flushed(flushed(old) + flushed(x)); });
}
template <class T> T atomicMax(T* place, T x) {
  return update(place, [x](T old) { return old < x ? x : old; });
}
template <class T> T atomicCAS(T* place, T expected, T x) {
  return update(place, [=](T old) { return old == expected ? x : old; });
}
