// Access to a thread's columns in one row of a tile. On a GPU, they are one vector in registers.
// With IS_CPU, they are up to VEC_SIZE columns, which is thousands, in a loop that the compiler
// vectorises. The caller declares `width` and `step`.
#pragma once
#include "pass.h"

#if IS_CPU
#define EACH_COLUMN(e) for (int e = 0; e < width; ++e)
#define OPEN_ROW(name, address) WW_GLOBAL const input_t *name = address
#define ELEMENT(name, e) name[e * step]
#define UNROLL_ROWS
#else
#define EACH_COLUMN(e) WW_UNROLLED(e, VEC_SIZE)
#define OPEN_ROW(name, address) Vector name; LOAD_VECTOR(Vector, name, X_ACCESS, address, step)
#define ELEMENT(name, e) name.at[e]
#define UNROLL_ROWS _Pragma("unroll 4")
#endif
