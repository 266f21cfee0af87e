// half and bfloat16, alone and in pairs, for AMD and NVIDIA alike. They are computed on as floats.
#pragma once

#define WW_MEMBER __device__ __forceinline__
#define WW_ARITHMETIC(Type, Pair, sign, name)                                                     \
  WW_FUNCTION Type operator sign(Type a, Type b) { return (float)a sign (float)b; }               \
  WW_FUNCTION Pair operator sign(Pair a, Pair b) { return {a.x sign b.x, a.y sign b.y}; }         \
  WW_FUNCTION Type &operator sign##=(Type &a, Type b) { return a = a sign b; }                    \
  WW_FUNCTION Type name(Type a, Type b) { return a sign b; }                                      \
  WW_FUNCTION Pair name##2(Pair a, Pair b) { return a sign b; }

#define WW_NARROW_FLOAT(Type, Pair, dtype, name)                                                  \
  struct Type {                                                                                   \
    ww_u16 bits;                                                                                  \
    Type() = default;                                                                             \
    WW_MEMBER Type(float value) : bits(ww_narrow_##dtype(value)) {}                               \
    WW_MEMBER operator float() const { return ww_widen_##dtype(bits); }                           \
  };                                                                                              \
  struct WW_ALIGNED(4) Pair { Type x, y; };                                                       \
  WW_ARITHMETIC(Type, Pair, +, __hadd) WW_ARITHMETIC(Type, Pair, -, __hsub)                       \
  WW_ARITHMETIC(Type, Pair, *, __hmul) WW_ARITHMETIC(Type, Pair, /, __hdiv)                       \
  WW_FUNCTION Type operator-(Type a) { return -(float)a; }                                        \
  WW_FUNCTION Type __hfma(Type a, Type b, Type c) { return fmaf(a, b, c); }                       \
  WW_FUNCTION Pair __hfma2(Pair a, Pair b, Pair c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  WW_FUNCTION Type __hmax(Type a, Type b) { return fmaxf(a, b); }                                 \
  WW_FUNCTION Type __hmin(Type a, Type b) { return fminf(a, b); }                                 \
  WW_FUNCTION Type __float2##name(float value) { return value; }                                  \
  WW_FUNCTION Type __float2##name##_rn(float value) { return value; }                             \
  WW_FUNCTION float __##name##2float(Type value) { return value; }                                \
  WW_FUNCTION Pair __floats2##name##2_rn(float x, float y) { return {x, y}; }                     \
  WW_FUNCTION Pair __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }                \
  WW_FUNCTION Pair __halves2##name##2(Type x, Type y) { return {x, y}; }                          \
  WW_FUNCTION float2 __##name##22float2(Pair pair) { return {pair.x, pair.y}; }                   \
  WW_FUNCTION float __low2float(Pair pair) { return pair.x; }                                     \
  WW_FUNCTION float __high2float(Pair pair) { return pair.y; }

WW_NARROW_FLOAT(__half, __half2, float16, half)
WW_NARROW_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat16)
typedef __half half;
typedef __half2 half2;
typedef __nv_bfloat16 nv_bfloat16, __hip_bfloat16;
typedef __nv_bfloat162 nv_bfloat162, __hip_bfloat162;
