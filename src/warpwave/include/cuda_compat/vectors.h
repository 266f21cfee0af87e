// CUDA's vector types on AMD, with their alignment, and the loads that name a cache.
#pragma once

#define WW_VECTORS(name, T)                                                              \
  struct name##1 { T x; };                                                               \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                                   \
  struct name##3 { T x, y, z; };                                                         \
  struct __align__(WW_MIN(4 * sizeof(T), 16)) name##4 { T x, y, z, w; };                 \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                  \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                          \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                  \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
WW_VECTORS(char, signed char)
WW_VECTORS(uchar, unsigned char)
WW_VECTORS(short, short)
WW_VECTORS(ushort, unsigned short)
WW_VECTORS(int, int)
WW_VECTORS(uint, unsigned)
WW_VECTORS(long, long)
WW_VECTORS(ulong, unsigned long)
WW_VECTORS(longlong, long long)
WW_VECTORS(ulonglong, unsigned long long)
WW_VECTORS(float, float)
WW_VECTORS(double, double)

typedef double4 double4_16a;
typedef longlong4 longlong4_16a;
typedef ulonglong4 ulonglong4_16a;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 sides) : x(sides.x), y(sides.y), z(sides.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

#define WW_LOAD(name) template <class T> WW_DEVICE T name(const T *address) { return *address; }
#define WW_STORE(name) template <class T, class U> WW_DEVICE void name(T *address, U value) { *address = value; }
WW_LOAD(__ldg) WW_LOAD(__ldca) WW_LOAD(__ldcg) WW_LOAD(__ldcs) WW_LOAD(__ldlu)
WW_STORE(__stwb) WW_STORE(__stcg) WW_STORE(__stcs) WW_STORE(__stwt)
