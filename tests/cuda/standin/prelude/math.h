// CUDA's mathematics, by the host's.

#define STANDIN_MATH(Single, Double, name, PARAMETERS, ...)                          \
  inline Single name##f(PARAMETERS(float)) { return __builtin_##name##f(__VA_ARGS__); } \
  inline Single name(PARAMETERS(float)) { return __builtin_##name##f(__VA_ARGS__); }    \
  inline Double name(PARAMETERS(double)) { return __builtin_##name(__VA_ARGS__); }
#define STANDIN_X(T) T x
#define STANDIN_XY(T) T x, T y
#define STANDIN_XYZ(T) T x, T y, T z
#define STANDIN_XN(T) T x, int n
#define STANDIN_XP(T) T x, int *n
#define STANDIN_1(name) STANDIN_MATH(float, double, name, STANDIN_X, x)
#define STANDIN_2(name) STANDIN_MATH(float, double, name, STANDIN_XY, x, y)
STANDIN_1(exp) STANDIN_1(exp2) STANDIN_1(exp10) STANDIN_1(expm1) STANDIN_1(log) STANDIN_1(log2)
STANDIN_1(log10) STANDIN_1(log1p) STANDIN_1(sqrt) STANDIN_1(cbrt) STANDIN_1(sin) STANDIN_1(cos)
STANDIN_1(tan) STANDIN_1(asin) STANDIN_1(acos) STANDIN_1(atan) STANDIN_1(sinh) STANDIN_1(cosh)
STANDIN_1(tanh) STANDIN_1(asinh) STANDIN_1(acosh) STANDIN_1(atanh) STANDIN_1(erf) STANDIN_1(erfc)
STANDIN_1(lgamma) STANDIN_1(tgamma) STANDIN_1(fabs) STANDIN_1(floor) STANDIN_1(ceil)
STANDIN_1(trunc) STANDIN_1(round) STANDIN_1(rint) STANDIN_1(nearbyint)
STANDIN_2(pow) STANDIN_2(fmin) STANDIN_2(fmax) STANDIN_2(fmod) STANDIN_2(remainder) STANDIN_2(fdim)
STANDIN_2(atan2) STANDIN_2(hypot) STANDIN_2(copysign) STANDIN_2(nextafter)
STANDIN_MATH(float, double, fma, STANDIN_XYZ, x, y, z)
STANDIN_MATH(float, double, ldexp, STANDIN_XN, x, n)
STANDIN_MATH(float, double, scalbn, STANDIN_XN, x, n)
STANDIN_MATH(float, double, frexp, STANDIN_XP, x, n)
STANDIN_MATH(long, long, lrint, STANDIN_X, x)
STANDIN_MATH(long, long, lround, STANDIN_X, x)
STANDIN_MATH(long long, long long, llrint, STANDIN_X, x)
STANDIN_MATH(long long, long long, llround, STANDIN_X, x)

#define STANDIN_REAL(T)                                                     \
  inline bool isnan(T x) { return __builtin_isnan(x); }                     \
  inline bool isinf(T x) { return __builtin_isinf(x); }                     \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }               \
  inline bool signbit(T x) { return __builtin_signbit(x); }                 \
  inline T abs(T x) { return fabs(x); }                                     \
  inline T min(T x, T y) { return fmin(x, y); }                             \
  inline T max(T x, T y) { return fmax(x, y); }                             \
  inline T rsqrt(T x) { return 1 / sqrt(double(x)); }                       \
  inline void sincos(T x, T *sine, T *cosine) { *sine = sin(x), *cosine = cos(x); }
STANDIN_REAL(float)
STANDIN_REAL(double)
inline float rsqrtf(float x) { return rsqrt(x); }
inline void sincosf(float x, float *sine, float *cosine) { sincos(x, sine, cosine); }
inline double pow(double x, int n) { return pow(x, double(n)); }
inline float pow(float x, int n) { return pow(x, float(n)); }

#define STANDIN_MIN_MAX(T, X, Y)                              \
  inline T min(X x, Y y) { return x < y ? x : y; }            \
  inline T max(X x, Y y) { return x > y ? x : y; }
#define STANDIN_INTEGER(T)                            \
  STANDIN_MIN_MAX(T, T, T)                            \
  STANDIN_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  STANDIN_MIN_MAX(unsigned T, unsigned T, T)          \
  STANDIN_MIN_MAX(unsigned T, T, unsigned T)          \
  inline T abs(T x) { return x < 0 ? -x : x; }
STANDIN_INTEGER(int)
STANDIN_INTEGER(long)
STANDIN_INTEGER(long long)

// Kernels are compiled with no contraction, so this rounds once.
inline float __fmul_rn(float x, float y) { return x * y; }

inline unsigned __float_as_uint(float x) { return standin::bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return standin::bits_as<float>(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long)high << 32 | low) >> (by & 31);
}

// Under the real NVRTC this is inline PTX.
inline int dot_bytes(unsigned a, unsigned b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
  return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned pattern) {
  unsigned long bytes = (unsigned long)high << 32 | low, result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (pattern >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
