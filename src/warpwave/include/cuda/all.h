// What a user's .cu or .hip file sees before its first line: the device side of CUDA and of HIP.
#pragma once
#include "../numbers.h"

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long uint64_t, uintptr_t, ulong;
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffu
#define FLT_MAX 3.40282347e+38f
#define FLT_MIN 1.17549435e-38f
#define FLT_EPSILON 1.19209290e-7f
#define DBL_MAX 1.7976931348623157e+308
#define M_PI 3.141592653589793
#define INFINITY ww_float(0x7f800000)
#define NAN ww_float(0x7fc00000)

#if defined(__HIP__)
#include "threads.h"
#include "vectors.h"
#include "maths.h"
#include "atomics.h"
#else
// HIP's shuffles and votes take no mask.
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#define __ballot(holds) __ballot_sync(__activemask(), holds)
#define __any(holds) __any_sync(__activemask(), holds)
#define __all(holds) __all_sync(__activemask(), holds)
#endif
#include "halves.h"
