// CUDA's intrinsics on AMD: fast maths, conversions, and functions of bits and bytes.
#pragma once

WW_DEVICE float __expf(float x) { return __builtin_amdgcn_exp2f(1.44269504f * x); }
WW_DEVICE float __logf(float x) { return 0.693147181f * __builtin_amdgcn_logf(x); }
WW_DEVICE float __sinf(float x) { return __builtin_sinf(x); }
WW_DEVICE float __cosf(float x) { return __builtin_cosf(x); }
WW_DEVICE float __powf(float x, float y) { return __builtin_amdgcn_exp2f(y * __builtin_amdgcn_logf(x)); }
WW_DEVICE float __fdividef(float a, float b) { return a * __builtin_amdgcn_rcpf(b); }
WW_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
WW_DEVICE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
WW_DEVICE double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
WW_DEVICE float __exp10f(float x) { return __builtin_amdgcn_exp2f(3.32192809f * x); }
WW_DEVICE float __log2f(float x) { return __builtin_amdgcn_logf(x); }
WW_DEVICE float __log10f(float x) { return 0.301029996f * __builtin_amdgcn_logf(x); }
WW_DEVICE float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
WW_DEVICE float __tanhf(float x) { return tanhf(x); }
WW_DEVICE void __sincosf(float x, float *sine, float *cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
WW_DEVICE float fdividef(float a, float b) { return a / b; }
WW_DEVICE float __frsqrt_rn(float x) { return rsqrt((double)x); }

// Rounded once, and so never fused with a neighbour.
#define WW_UNFUSED(T, name, sign) WW_DEVICE T name(T a, T b) { _Pragma("clang fp contract(off)") return a sign b; }
#define WW_ROUNDED(T, letter)                                                \
  WW_UNFUSED(T, __##letter##add_rn, +) WW_UNFUSED(T, __##letter##sub_rn, -)  \
  WW_UNFUSED(T, __##letter##mul_rn, *) WW_UNFUSED(T, __##letter##div_rn, /)  \
  WW_DEVICE T __##letter##rcp_rn(T x) { return 1 / x; }                      \
  WW_DEVICE T __##letter##sqrt_rn(T x) { return sqrt(x); }
WW_ROUNDED(float, f)
WW_ROUNDED(double, d)

#define WW_CONVERSIONS(Real, name, Whole)                                    \
  WW_DEVICE Whole __##Real##2##name##_rn(Real x) { return rint(x); }         \
  WW_DEVICE Whole __##Real##2##name##_rz(Real x) { return x; }               \
  WW_DEVICE Whole __##Real##2##name##_ru(Real x) { return ceil(x); }         \
  WW_DEVICE Whole __##Real##2##name##_rd(Real x) { return floor(x); }        \
  WW_DEVICE Real __##name##2##Real##_rn(Whole x) { return x; }
#define WW_CONVERSIONS_OF(Real)                                              \
  WW_CONVERSIONS(Real, int, int) WW_CONVERSIONS(Real, uint, unsigned)        \
  WW_CONVERSIONS(Real, ll, long long) WW_CONVERSIONS(Real, ull, unsigned long long)
WW_CONVERSIONS_OF(float)
WW_CONVERSIONS_OF(double)
WW_DEVICE float __double2float_rn(double x) { return x; }

#define WW_SAME_BITS(name, From, To) WW_DEVICE To name(From x) { return __builtin_bit_cast(To, x); }
WW_SAME_BITS(__float_as_int, float, int) WW_SAME_BITS(__int_as_float, int, float)
WW_SAME_BITS(__float_as_uint, float, unsigned) WW_SAME_BITS(__uint_as_float, unsigned, float)
WW_SAME_BITS(__double_as_longlong, double, long long) WW_SAME_BITS(__longlong_as_double, long long, double)
WW_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
WW_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
WW_DEVICE unsigned long long ww_joined(unsigned high, unsigned low) { return (unsigned long long)high << 32 | low; }
WW_DEVICE double __hiloint2double(int high, int low) { return __longlong_as_double(ww_joined(high, low)); }

WW_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
WW_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
WW_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
WW_DEVICE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
WW_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
WW_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
WW_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
WW_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
WW_DEVICE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
WW_DEVICE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
WW_DEVICE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
WW_DEVICE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
WW_DEVICE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
WW_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
WW_DEVICE unsigned __sad(int a, int b, unsigned sum) { return sum + max(a, b) - min(a, b); }
WW_DEVICE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }
WW_DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return ww_joined(high, low) << (by & 31) >> 32; }
WW_DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return ww_joined(high, low) >> (by & 31); }
WW_DEVICE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) { return ww_joined(high, low) << min(by, 32u) >> 32; }
WW_DEVICE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return ww_joined(high, low) >> min(by, 32u); }

WW_DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned nibbles) {
  unsigned bytes = 0;
  WW_UNROLLED(at, 4) bytes |= (nibbles >> 4 * at & 7) << 8 * at;
  return __builtin_amdgcn_perm(high, low, bytes);
}

#define WW_DOT_OF_BYTES(Word, Byte)                                          \
  WW_DEVICE Word __dp4a(Word a, Word b, Word sum) {                          \
    WW_UNROLLED(at, 4) sum += (Byte)(a >> 8 * at) * (Byte)(b >> 8 * at);     \
    return sum;                                                              \
  }
WW_DOT_OF_BYTES(int, signed char)
WW_DOT_OF_BYTES(unsigned, unsigned char)
