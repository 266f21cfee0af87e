// out = x / sqrt(mean(x²) + eps) * weight, along rows.
//
// LANES threads share a row, and read it twice in vectors of VEC_SIZE. The second time it is cached.
#include "portable/axes.h"
#include "portable/numbers.h"
#include "portable/roots.h"
#include "portable/vector_access.h"
#if __CUDA_ARCH__ >= 900
#include "ptx/ptx.h"
#endif

typedef WW_TYPE(ELEMENT) element_t;
typedef WW_TYPE(REAL) value_t;
typedef WW_TYPE(SOURCE) source_t;  // of `x`, which for `linear` may be wider
typedef VECTOR_TYPE(element_t) Vector;
typedef VECTOR_TYPE(source_t) SourceVector;
WW_FUNCTION value_t identity() { return 0; }
WW_FUNCTION value_t combine(value_t a, value_t b) { return a + b; }
#include "portable/collectives.h"

#define ACCESS (VEC_SIZE > 1 ? ALIGNED : SCATTERED)
#define EACH_VECTOR(at) for (ww_i64 at = ww_thread() % LANES * VEC_SIZE; at < columns.size; at += LANES * VEC_SIZE)

WW_KERNEL(THREADS) void rms_norm(WW_ARRAY(const source_t, x), WW_ARRAY(const element_t, weight),
                                 WW_ARRAY(element_t, out), Axes axes, ww_i64 rows, Axis columns,
                                 ww_i64 weight_stride, value_t eps) {
  WW_SHARED value_t temp_storage[TEMP_STORAGE_SIZE];
  WW_OPEN(x); WW_OPEN(weight); WW_OPEN(out);
  pdl_launch_dependents();
  const ww_i64 row = (ww_i64)ww_block() * (THREADS / LANES) + ww_thread() / LANES;
  const Offsets offsets = locate(axes, WW_MIN(row, rows - 1));
  x += offsets.source, out += offsets.target;
#if __CUDA_ARCH__ >= 900  // in a model the weight is cold
  EACH_VECTOR(at) prefetch_to_l2(weight + at * weight_stride);
#endif
  pdl_wait();

  SourceVector values;
  Vector factors, results;
  value_t squares[VEC_SIZE] = {0}, sum = 0;
  if (row < rows) EACH_VECTOR(at) {
    LOAD_VECTOR(SourceVector, values, ACCESS, x + at * STEP(ACCESS, columns.source), 0);
    WW_UNROLLED(e, VEC_SIZE) {
      const value_t value = WW_WIDEN(SOURCE, values.at[e]);
      squares[e] = ww_fma(value, value, squares[e]);
    }
  }
  WW_UNROLLED(e, VEC_SIZE) sum += squares[e];
  const value_t scale = 1 / ww_sqrt(block_reduce(sum, LANES, temp_storage) / columns.size + eps);
  if (row < rows) EACH_VECTOR(at) {
    LOAD_VECTOR(SourceVector, values, ACCESS, x + at * STEP(ACCESS, columns.source), 0);
    LOAD_VECTOR(Vector, factors, ACCESS, weight + at * STEP(ACCESS, weight_stride), 0);
    WW_UNROLLED(e, VEC_SIZE)
      results.at[e] = WW_NARROW(ELEMENT, WW_WIDEN(SOURCE, values.at[e]) * scale * WW_WIDEN(ELEMENT, factors.at[e]));
    STORE_VECTOR(Vector, results, ACCESS, out + at * STEP(ACCESS, columns.target), 0);
  }
}
