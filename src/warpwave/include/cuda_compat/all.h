// What a file of device code sees before its first line: CUDA and HIP, without the host's headers.
#pragma once
#include "../portable/numbers.h"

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

#if defined(__HIP__)
#include "device.h"
#define NULL __null
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#else
#include "nvrtc_warps.h"
#define INFINITY __uint_as_float(0x7f800000)
#define NAN __uint_as_float(0x7fc00000)
#endif
#include "assertions.h"
#include "complex_numbers.h"
#include "groups.h"
#include "halves.h"
using namespace ww_halves;
