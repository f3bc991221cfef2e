// Compile with --std=c++17 --fmad=false --ftz=false.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
constexpr u32 WHOLE_WARP = 0xffffffffu;

// ---- Scalar functions. Where C leaves a result undefined, it is what NumPy gives on x86-64.

INLINE float from_bits(i32 x) { return __int_as_float(x); }
INLINE double from_bits(i64 x) { return __longlong_as_double(x); }
INLINE i32 to_bits(float x) { return __float_as_int(x); }
INLINE i64 to_bits(double x) { return __double_as_longlong(x); }

// These intrinsics are never fused with an addition, whatever the compiler's options.
INLINE float multiply(float x, float y) { return __fmul_rn(x, y); }
INLINE double multiply(double x, double y) { return __dmul_rn(x, y); }

template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> INLINE T wrapping_add(T x, T y) { return T(u64(x) + u64(y)); }
template <class T> INLINE T wrapping_subtract(T x, T y) { return T(u64(x) - u64(y)); }
template <class T> INLINE T wrapping_multiply(T x, T y) { return T(u64(x) * u64(y)); }
template <class T> INLINE T absolute(T x) { return is_signed<T> && i64(x) < 0 ? T(0 - u64(x)) : x; }
template <class T> INLINE T maximum(T x, T y) { return x > y || x != x ? x : y; }
template <class T> INLINE T minimum(T x, T y) { return x < y || x != x ? x : y; }
template <class T> INLINE u8 bitwise_count(T x) {
  return __popcll(u64(absolute(x)) & ~0ull >> (64 - 8 * sizeof(T)));
}

template <class T> INLINE T left_shift(T x, T distance) {
  return u64(distance) < 8 * sizeof(T) ? T(u64(x) << distance) : T(0);
}
template <class T> INLINE T right_shift(T x, T distance) {
  return u64(distance) < 8 * sizeof(T) ? T(x >> distance) : T(-(is_signed<T> && i64(x) < 0));
}
template <class T> INLINE T truncate_divide(T x, T y) {
  return y == 0 ? T(0) : is_signed<T> && y == T(-1) ? T(0 - u64(x)) : T(x / y);
}
template <class T> INLINE T truncated_remainder(T x, T y) {
  return y == 0 || (is_signed<T> && y == T(-1)) ? T(0) : T(x % y);
}
INLINE i64 quotient(i64 x, i64 divisor) { return x / divisor - (x % divisor < 0); }
INLINE i64 residue(i64 x, i64 divisor) { return x % divisor + (x % divisor < 0) * divisor; }

// What does not fit becomes the lowest integer.
template <class T, class F> INLINE T to_integer(F x) {
  constexpr u64 limit = 1ull << (8 * sizeof(T) - 1);
  return x > -F(limit) && x < F(limit) ? T(x) : T(limit);
}
template <class F> INLINE u64 to_unsigned(F x) {
  constexpr u64 half = 1ull << 63;
  return x >= F(half) ? u64(to_integer<i64>(x - F(half))) ^ half : u64(to_integer<i64>(x));
}

// ---- Adjacent elements that move as one access. Only the first `count` are touched.

template <class T, int N> struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

template <int N, class T> INLINE Pack<T, N> load_pack(const T* from, i64 count = N) {
  if (count >= N) return *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<T, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) pack.at[k] = k < count ? from[k] : T(0);
  return pack;
}

template <int N, class T> INLINE void store_pack(T* to, const Pack<T, N>& pack, i64 count = N) {
  if (count >= N) {
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
    return;
  }
#pragma unroll
  for (int k = 0; k < N; ++k)
    if (k < count) to[k] = pack.at[k];
}

// ---- Reductions

struct Add {
  static INLINE float of(float x, float y) { return x + y; }
  static INLINE double of(double x, double y) { return x + y; }
  template <class T> static INLINE T of(T x, T y) { return wrapping_add(x, y); }
};
struct Multiply {
  static INLINE float of(float x, float y) { return multiply(x, y); }
  static INLINE double of(double x, double y) { return multiply(x, y); }
  template <class T> static INLINE T of(T x, T y) { return wrapping_multiply(x, y); }
};
struct Maximum { template <class T> static INLINE T of(T x, T y) { return maximum(x, y); } };
struct Minimum { template <class T> static INLINE T of(T x, T y) { return minimum(x, y); } };
struct BitwiseAnd { template <class T> static INLINE T of(T x, T y) { return x & y; } };
struct BitwiseOr { template <class T> static INLINE T of(T x, T y) { return x | y; } };
struct BitwiseXor { template <class T> static INLINE T of(T x, T y) { return x ^ y; } };

template <class T, int N> INLINE void fill(T (&registers)[N], T x) {
#pragma unroll
  for (int k = 0; k < N; ++k) registers[k] = x;
}

// A sum that keeps what rounding takes from it, by Knuth's two-sum.
template <class T> struct Compensated {
  T sum, error;
  INLINE void add(T term) {
    const T next = sum + term, taken = next - sum;
    error += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
  INLINE T total() const { return error == error ? sum + error : sum; }
};

// Combines `x` among the threads whose numbers differ only in BITS, in a fixed order. The lowest of
// them gets the result. Every thread of the block must call it. `exchange` has a word for each.
template <class Combine, int BITS, class T> INLINE T join(T x, u64* exchange = nullptr) {
#pragma unroll
  for (int bit = 16; bit; bit >>= 1)
    if (BITS & bit) x = Combine::of(x, T(__shfl_xor_sync(WHOLE_WARP, +x, bit)));
  if constexpr (BITS >= 32) {
    T* partial = reinterpret_cast<T*>(exchange);
    if ((threadIdx.x & BITS & 31) == 0) partial[threadIdx.x] = x;
    __syncthreads();
    if ((threadIdx.x & BITS) == 0) {
#pragma unroll
      for (int other = 32; other <= BITS; other += 32)
        if ((other & BITS) == other) x = Combine::of(x, partial[threadIdx.x + other]);
    }
    __syncthreads();
  }
  return x;
}

// The running reduction of `x` along each LANES neighbours in a warp, after `carry`, which it moves on.
template <class Combine, int LANES, class T> INLINE T scan(T x, T& carry) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance <<= 1) {
    const T earlier = T(__shfl_up_sync(WHOLE_WARP, +x, distance));
    if (int(threadIdx.x % LANES) >= distance) x = Combine::of(earlier, x);
  }
  carry = x = Combine::of(carry, x);
  if constexpr (LANES > 1) carry = T(__shfl_sync(WHOLE_WARP, +x, threadIdx.x % 32 | (LANES - 1)));
  return x;
}

// ---- Atomics

template <class T> INLINE u64 as_word(T x) { return u64(x) & ~0ull >> (64 - 8 * sizeof(T)); }
INLINE u64 as_word(float x) { return u32(to_bits(x)); }
INLINE u64 as_word(double x) { return u64(to_bits(x)); }
template <class T> INLINE T from_word(u64 word, T) { return T(word); }
INLINE bool from_word(u64 word, bool) { return u8(word); }
INLINE float from_word(u64 word, float) { return from_bits(i32(word)); }
INLINE double from_word(u64 word, double) { return from_bits(i64(word)); }

// Any update, by swapping the aligned word that holds the element.
template <class Combine, class Word, class T> INLINE void swap_in(T* place, T x) {
  const u64 skew = reinterpret_cast<u64>(place) % sizeof(Word);
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<u8*>(place) - skew);
  Word seen = *static_cast<volatile Word*>(word), expected;
  do {
    expected = seen;
    const T old = from_word(u64(expected) >> 8 * skew, x);
    const Word change = Word((as_word(old) ^ as_word(Combine::of(old, x))) << 8 * skew);
    if (change) seen = atomicCAS(word, expected, Word(expected ^ change));
  } while (seen != expected);
}

template <class Combine, class T> INLINE void atomic(Combine, T* place, T x) {
  if constexpr (sizeof(T) == 8) swap_in<Combine, u64>(place, x);
  else swap_in<Combine, u32>(place, x);
}
INLINE void atomic(Add, double* place, double x) { atomicAdd(place, x); }
INLINE void atomic(Add, i32* place, i32 x) { atomicAdd(place, x); }
INLINE void atomic(Add, i64* place, i64 x) { atomicAdd(reinterpret_cast<u64*>(place), u64(x)); }
INLINE void atomic(Maximum, i64* place, i64 x) { atomicMax(place, x); }

// The instruction flushes subnormals to zero, which cannot show beside a term this large.
INLINE void atomic(Add, float* place, float x) {
  if (fabsf(x) >= 0x1p-100f) atomicAdd(place, x);
  else swap_in<Add, u32>(place, x);
}

// ---- Control flow

// A flag as every thread of the block sees it, before any of them can change it.
template <int THREADS> INLINE bool agree(const bool* flag) {
  if constexpr (THREADS > 1) __syncthreads();
  const bool holds = *flag;
  if constexpr (THREADS > 1) __syncthreads();
  return holds;
}
