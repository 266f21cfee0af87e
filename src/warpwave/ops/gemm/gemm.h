// What the kernels for any type, strides and batch share:
//
//   out[m][n] = activate(alpha * (sum over k of x[m][k] * weight[n][k]) + beta * addend[m][n])
//
// Beside those of elements.h it reads the macros SCALED (else alpha and beta are 1), HAS_ADDEND,
// CONJUGATE_X and CONJUGATE_WEIGHT. A job is one item of the batch, or one part of that item's K.
#pragma once
#include "elements.h"

#if COMPLEX
typedef input_t sum_t;
WW_FUNCTION sum_t zero() { const sum_t value = {0, 0}; return value; }
WW_FUNCTION sum_t add(sum_t a, sum_t b) { a.re += b.re, a.im += b.im; return a; }
WW_FUNCTION sum_t conjugate_if(bool wanted, sum_t a) { a.im = wanted ? -a.im : a.im; return a; }
WW_FUNCTION bool is_zero(sum_t a) { return a.re == 0 && a.im == 0; }
WW_FUNCTION sum_t add_product(sum_t sum, sum_t a, sum_t b) {
  sum.re = ww_fma(-a.im, b.im, ww_fma(a.re, b.re, sum.re));
  sum.im = ww_fma(a.im, b.re, ww_fma(a.re, b.im, sum.im));
  return sum;
}
#else
typedef real_t sum_t;
WW_FUNCTION sum_t zero() { return 0; }
WW_FUNCTION sum_t add(sum_t a, sum_t b) { return a + b; }
WW_FUNCTION sum_t conjugate_if(bool wanted, sum_t a) { return a; }
WW_FUNCTION bool is_zero(sum_t a) { return a == 0; }
WW_FUNCTION sum_t add_product(sum_t sum, sum_t a, sum_t b) { return ww_fma(a, b, sum); }
#endif

// In elements: to the next row, to the next column, and along each axis of the batch.
typedef struct { ww_i64 pitch, step, item[3]; } Strides;

typedef struct {
  Strides x, weight, addend, out;
  ww_i64 out_part;  // from the sums of one part of K to those of the next
  int M, N, K, part_k, parts, items[3];
} Shape;

#define PRODUCT_PARAMETERS                                                                       \
  WW_ARRAY(const input_t, x), WW_ARRAY(const input_t, weight), WW_ARRAY(const input_t, addend), \
      WW_ARRAY(output_t, out), Shape shape, sum_t alpha, sum_t beta

// One job.
typedef struct {
  WW_GLOBAL const input_t *x, *weight, *addend;
  WW_GLOBAL output_t *out;
  ww_i64 x_pitch, x_step, weight_pitch, weight_step, addend_pitch, addend_step, out_pitch, out_step;
  int M, N, K;
  sum_t alpha, beta;
} Product;

WW_FUNCTION Product find_job(Product p, Shape s, ww_u32 job) {
  p.K = WW_MIN(s.K, s.part_k);
  if (job == 0) return p;  // spares a lone product the divisions
  const ww_u32 item = job / s.parts, rest = item / s.items[2];
  const ww_i64 part = job % s.parts, first_k = WW_MIN(part * s.part_k, s.K);
  const ww_i64 i = rest / s.items[1], j = rest % s.items[1], k = item % s.items[2];
#define ITEM(strides) (i * strides.item[0] + j * strides.item[1] + k * strides.item[2])
  p.x += ITEM(s.x) + first_k * s.x.step;
  p.weight += ITEM(s.weight) + first_k * s.weight.step;
  p.addend += ITEM(s.addend);
  p.out += ITEM(s.out) + part * s.out_part;
  p.K = (int)WW_MIN(s.K - first_k, s.part_k);
  return p;
}

// Declares `p`, from the kernel's parameters.
#define OPEN_PRODUCT(p, job)                                                                   \
  WW_OPEN(x); WW_OPEN(weight); WW_OPEN(addend); WW_OPEN(out);                                  \
  const Product first_job = {x, weight, addend, out, shape.x.pitch, shape.x.step,              \
      shape.weight.pitch, shape.weight.step, shape.addend.pitch, shape.addend.step,            \
      shape.out.pitch, shape.out.step, shape.M, shape.N, shape.K, alpha, beta};                \
  const Product p = find_job(first_job, shape, job)

// Where a thread works, in the kernels that give each result a thread of its own.
typedef struct { ww_i64 job; int major, minor; } Element;

WW_FUNCTION Element element_of(ww_i64 index, int majors, int minors) {
  const ww_i64 line = index / minors;
  const Element at = {line / majors, (int)(line % majors), (int)(index % minors)};
  return at;
}
#define JOBS ((ww_i64)shape.items[0] * shape.items[1] * shape.items[2] * shape.parts)

typedef struct { int job, m, n; } Tile;  // its first row and column

// Blocks go down a band of tiles before they move right, so those that run together share both
// operands in the cache.
WW_FUNCTION Tile nth_tile(Shape s, ww_u32 block, int tile_m, int tile_n) {
  const ww_u32 band = 8, down = WW_CEIL_DIV(s.M, tile_m), across = WW_CEIL_DIV(s.N, tile_n);
  const ww_u32 index = block % (down * across), top = index / across / band * band;
  const ww_u32 within = index - top * across, height = WW_MIN(band, down - top);
  const Tile tile = {(int)(block / (down * across)),
                     (int)(top + within % height) * tile_m, (int)(within / height) * tile_n};
  return tile;
}
#define tile_of_block(s, tile_m, tile_n) nth_tile(s, ww_block(), tile_m, tile_n)

WW_FUNCTION sum_t x_at(Product p, int m, int k) {
  return conjugate_if(CONJUGATE_X, WW_WIDEN(INPUT, p.x[m * p.x_pitch + k * p.x_step]));
}

WW_FUNCTION sum_t weight_at(Product p, int n, int k) {
  const input_t stored = p.weight[n * p.weight_pitch + k * p.weight_step];
  return conjugate_if(CONJUGATE_WEIGHT, WW_WIDEN(INPUT, stored));
}

#ifndef HAS_OWN_EPILOGUE
WW_FUNCTION output_t finished(Product p, int m, int n, sum_t sum) {
  // As in BLAS, a factor of zero hides even a NaN.
  if (SCALED) sum = is_zero(p.alpha) ? zero() : add_product(zero(), p.alpha, sum);
  if (HAS_ADDEND) {
    const sum_t term = WW_WIDEN(INPUT, p.addend[m * p.addend_pitch + n * p.addend_step]);
    sum = SCALED ? add_product(sum, p.beta, term) : add(sum, term);
  }
#if ACTIVATION
  sum = activate(sum);
#endif
  return WW_NARROW(OUTPUT, sum);
}

// Does nothing outside the result.
WW_FUNCTION void store(Product p, int m, int n, sum_t sum) {
  if (m < p.M && n < p.N) p.out[m * p.out_pitch + n * p.out_step] = finished(p, m, n, sum);
}
#endif
