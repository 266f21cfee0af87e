// The square root, of a float or a double.
#pragma once
#include "portable.h"

#if defined(__HIP__)
#define ww_sqrt(value) __builtin_elementwise_sqrt(value)
#else
#define ww_sqrt(value) sqrt(value)
#endif
