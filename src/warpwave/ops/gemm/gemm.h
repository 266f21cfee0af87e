// What the kernels for any type, strides and batch share:
//
//   out[m][n] = activate(alpha * (sum over k of x[m][k] * weight[n][k]) + beta * addend[m][n])
//
// Beside those of elements.h it reads the macros SCALED (else alpha and beta are 1), HAS_ADDEND,
// CONJUGATE_A and CONJUGATE_B. A job is one item of the batch, or one part of that item's K.
#pragma once
#include "elements.h"

#if COMPLEX
typedef input_t accum_t;
WW_FUNCTION accum_t zero() { const accum_t value = {0, 0}; return value; }
WW_FUNCTION accum_t add(accum_t lhs, accum_t rhs) { lhs.re += rhs.re, lhs.im += rhs.im; return lhs; }
WW_FUNCTION accum_t conjugate_if(bool wanted, accum_t lhs) { lhs.im = wanted ? -lhs.im : lhs.im; return lhs; }
WW_FUNCTION bool is_zero(accum_t lhs) { return lhs.re == 0 && lhs.im == 0; }
WW_FUNCTION accum_t multiply_add(accum_t accum, accum_t lhs, accum_t rhs) {
  accum.re = ww_fma(-lhs.im, rhs.im, ww_fma(lhs.re, rhs.re, accum.re));
  accum.im = ww_fma(lhs.im, rhs.re, ww_fma(lhs.re, rhs.im, accum.im));
  return accum;
}
#else
typedef real_t accum_t;
WW_FUNCTION accum_t zero() { return 0; }
WW_FUNCTION accum_t add(accum_t lhs, accum_t rhs) { return lhs + rhs; }
WW_FUNCTION accum_t conjugate_if(bool wanted, accum_t lhs) { return lhs; }
WW_FUNCTION bool is_zero(accum_t lhs) { return lhs == 0; }
WW_FUNCTION accum_t multiply_add(accum_t accum, accum_t lhs, accum_t rhs) { return ww_fma(lhs, rhs, accum); }
#endif

// In elements: to the next row, to the next column, and along each axis of the batch.
typedef struct { ww_i64 row_stride, col_stride, item[3]; } Strides;

typedef struct {
  Strides a, b, addend, out;
  ww_i64 split_stride;  // from the sums of one part of K to those of the next
  int M, N, K, split_size, split_k, items[3];
} Shape;

#define GEMM_PARAMETERS                                                                       \
  WW_ARRAY(const input_t, a), WW_ARRAY(const input_t, b), WW_ARRAY(const input_t, addend), \
      WW_ARRAY(output_t, out), Shape shape, accum_t alpha, accum_t beta

// One job.
typedef struct {
  WW_GLOBAL const input_t *a, *b, *addend;
  WW_GLOBAL output_t *out;
  ww_i64 a_row_stride, a_k_stride, b_row_stride, b_k_stride, addend_pitch, addend_step, out_row_stride, out_col_stride;
  int M, N, K;
  accum_t alpha, beta;
} Gemm;

WW_FUNCTION Gemm find_job(Gemm p, Shape s, ww_u32 job) {
  p.K = WW_MIN(s.K, s.split_size);
  if (job == 0) return p;  // spares a lone product the divisions
  const ww_u32 item = job / s.split_k, rest = item / s.items[2];
  const ww_i64 part = job % s.split_k, first_k = WW_MIN(part * s.split_size, s.K);
  const ww_i64 i = rest / s.items[1], j = rest % s.items[1], k = item % s.items[2];
#define ITEM(strides) (i * strides.item[0] + j * strides.item[1] + k * strides.item[2])
  p.a += ITEM(s.a) + first_k * s.a.col_stride;
  p.b += ITEM(s.b) + first_k * s.b.col_stride;
  p.addend += ITEM(s.addend);
  p.out += ITEM(s.out) + part * s.split_stride;
  p.K = (int)WW_MIN(s.K - first_k, s.split_size);
  return p;
}

// Declares `p`, from the kernel's parameters.
#define OPEN_GEMM(p, job)                                                                   \
  WW_OPEN(a); WW_OPEN(b); WW_OPEN(addend); WW_OPEN(out);                                  \
  const Gemm first_job = {a, b, addend, out, shape.a.row_stride, shape.a.col_stride,              \
      shape.b.row_stride, shape.b.col_stride, shape.addend.row_stride, shape.addend.col_stride,            \
      shape.out.row_stride, shape.out.col_stride, shape.M, shape.N, shape.K, alpha, beta};                \
  const Gemm p = find_job(first_job, shape, job)

// Where a thread works, in the kernels that give each result a thread of its own.
typedef struct { ww_i64 job; int major, minor; } Element;

WW_FUNCTION Element element_of(ww_i64 index, int majors, int minors) {
  const ww_i64 line = index / minors;
  const Element at = {line / majors, (int)(line % majors), (int)(index % minors)};
  return at;
}
#define JOBS ((ww_i64)shape.items[0] * shape.items[1] * shape.items[2] * shape.split_k)

typedef struct { int job, m, n; } Tile;  // its first row and column

// Blocks go down a band of tiles before they move right, so those that run together share both
// operands in the cache.
WW_FUNCTION Tile nth_tile(Shape s, ww_u32 block, int tile_m, int tile_n) {
  const ww_u32 group_m = 8, tiles_m = WW_CEIL_DIV(s.M, tile_m), tiles_n = WW_CEIL_DIV(s.N, tile_n);
  const ww_u32 index = block % (tiles_m * tiles_n), top = index / tiles_n / group_m * group_m;
  const ww_u32 within = index - top * tiles_n, height = WW_MIN(group_m, tiles_m - top);
  const Tile tile = {(int)(block / (tiles_m * tiles_n)),
                     (int)(top + within % height) * tile_m, (int)(within / height) * tile_n};
  return tile;
}
#define tile_of_block(s, tile_m, tile_n) nth_tile(s, ww_block(), tile_m, tile_n)

WW_FUNCTION accum_t a_at(Gemm p, int m, int k) {
  return conjugate_if(CONJUGATE_A, WW_WIDEN(INPUT, p.a[m * p.a_row_stride + k * p.a_k_stride]));
}

WW_FUNCTION accum_t b_at(Gemm p, int n, int k) {
  const input_t stored = p.b[n * p.b_row_stride + k * p.b_k_stride];
  return conjugate_if(CONJUGATE_B, WW_WIDEN(INPUT, stored));
}

#ifndef HAS_OWN_EPILOGUE
WW_FUNCTION output_t finished(Gemm p, int m, int n, accum_t accum) {
  // As in BLAS, a factor of zero hides even a NaN.
  if (SCALED) accum = is_zero(p.alpha) ? zero() : multiply_add(zero(), p.alpha, accum);
  if (HAS_ADDEND) {
    const accum_t term = WW_WIDEN(INPUT, p.addend[m * p.addend_pitch + n * p.addend_step]);
    accum = SCALED ? multiply_add(accum, p.beta, term) : add(accum, term);
  }
#if ACTIVATION
  accum = activate(accum);
#endif
  return WW_NARROW(OUTPUT, accum);
}

// Does nothing outside the result.
WW_FUNCTION void store(Gemm p, int m, int n, accum_t accum) {
  if (m < p.M && n < p.N) p.out[m * p.out_row_stride + n * p.out_col_stride] = finished(p, m, n, accum);
}
#endif
