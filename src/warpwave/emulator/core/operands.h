// Reading and writing operands with their modifiers, and a function of values as a `Handler`.
#pragma once
#include "numbers.h"

// Fields of the MODE register.
constexpr u32 ROUNDING = 0xf, IEEE = 1 << 9, FP16_OVFL = 1 << 23;
template <class T> u32 denormal_mode(const Wave &w) { return w.mode >> (BITS<T> == 32 ? 4 : 6) & 3; }

template <class T> u64 uniform_bits(const Wave &w, const Operand &o) {
  switch (o.kind) {
    case Operand::SCALAR: return o.count > 1 ? w.s[o.index] | (u64)w.s[o.index + 1] << 32 : w.s[o.index];
    case Operand::FLOAT: {
      const double value = same_bits<double>(o.value);
      if (BITS<T> == 64) return o.value;
      return __is_same(T, Half) ? to_half(value) : to_bits((float)value);
    }
    // A literal has 32 bits, which are the upper ones of a double.
    case Operand::LITERAL: return __is_same(T, double) ? o.value << 32 : __is_signed(T) ? (i32)o.value : o.value;
    default: return o.value;
  }
}

template <class T> T uniform(const Wave &w, const Operand &o) { return from_bits<T>(uniform_bits<T>(w, o)); }

static void put_scalar(Wave &w, const Operand &o, u64 bits) {
  if (o.kind != Operand::SCALAR || o.index == NULL_REGISTER) return;
  w.s[o.index] = bits;
  if (o.count > 1) w.s[o.index + 1] = bits >> 32;
}

template <class T> [[gnu::noinline]] void fetch(Wave &w, const Operand &o, T *values) {
  u64 bits[LANES];
  if (o.kind == Operand::VECTOR) {
    const u32 *low = w.v(o.index), *high = w.v(o.index + 1);
    EACH_LANE(w) bits[lane] = low[lane] | (BITS<T> == 64 && o.count > 1 ? (u64)high[lane] << 32 : 0);
  } else {
    const u64 same = uniform_bits<T>(w, o);
    EACH_LANE(w) bits[lane] = same;
  }
  if (o.bits) EACH_LANE(w)
    bits[lane] = o.flags & Operand::SIGN_EXTEND ? (u32)bit_field<i32>(bits[lane], o.shift, o.bits)
                                                : bit_field<u32>(bits[lane], o.shift, o.bits);
  constexpr u64 sign = 1ull << (BITS<T> - 1);
  if (o.flags & Operand::ABSOLUTE) EACH_LANE(w) bits[lane] &= ~sign;
  if (o.flags & Operand::NEGATE) EACH_LANE(w) bits[lane] ^= sign;
  if constexpr (IS_FLOAT<T>) if (!(denormal_mode<T>(w) & 1)) EACH_LANE(w) bits[lane] = flushed_bits<T>(bits[lane]);
  EACH_LANE(w) values[lane] = from_bits<T>(bits[lane]);
}

static void fetch(Wave &w, const Operand &o, Bit *values) {
  const u64 mask = uniform<u64>(w, o);
  EACH_LANE(w) values[lane] = {(bool)(mask >> lane & 1)};
}

// To the active lanes.
static void put_bits(Wave &w, const Operand &o, const u64 *bits, u32 width) {
  u32 *low = w.v(o.index), *high = w.v(o.index + 1);
  const bool keeps_half = !o.bits && width == 16 && o.flags & Operand::KEEPS_UPPER_HALF;
  if (!o.bits && !keeps_half) {
    EACH_ACTIVE_LANE(w) low[lane] = bits[lane];
    if (width == 64) EACH_ACTIVE_LANE(w) high[lane] = bits[lane] >> 32;
    return;
  }
  const u32 length = keeps_half ? 16 : o.bits, field = ((1u << length) - 1) << o.shift;
  const u32 kept = keeps_half || o.flags & Operand::PRESERVE ? ~field : 0;
  EACH_ACTIVE_LANE(w)
    low[lane] = o.flags & Operand::SIGN_EXTEND ? (u32)bit_field<i32>(bits[lane], 0, length) << o.shift
                                               : (low[lane] & kept) | (bits[lane] << o.shift & field);
}

template <class T> [[gnu::noinline]] void put(Wave &w, const Step &s, T *values) {
  u64 bits[LANES];
  if constexpr (IS_FLOAT<T>) {
    const bool flushes = !(denormal_mode<T>(w) & 2);
    // `output_scale` counts halves. Outside this mode the hardware ignores it.
    if (s.output_scale && flushes && !(w.mode & IEEE)) EACH_LANE(w) values[lane] = values[lane] * s.output_scale / 2 + 0;
    if (s.clamps) EACH_LANE(w) values[lane] = values[lane] > 0 ? least<double>(values[lane], 1) : 0;
    EACH_LANE(w) bits[lane] = to_bits(values[lane]);
    if (flushes) EACH_LANE(w) bits[lane] = flushed_bits<T>(bits[lane]);
  } else {
    if (s.clamps || s.output_scale) w.fault(UNSUPPORTED);
    EACH_LANE(w) bits[lane] = to_bits(values[lane]);
  }
  put_bits(w, s.to[0], bits, BITS<T>);
}

template <class T> [[gnu::noinline]] void put(Wave &w, const Step &s, Exact<T> *values) {
  u64 bits[LANES];
  EACH_LANE(w) bits[lane] = to_bits(s.clamps ? saturated<T>(values[lane].value) : (T)values[lane].value);
  put_bits(w, s.to[0], bits, BITS<T>);
}

// Inactive lanes get zeros. A second result is EXEC.
static void put(Wave &w, const Step &s, Bit *values) {
  u64 mask = 0;
  EACH_ACTIVE_LANE(w) mask |= (u64)values[lane].is_set << lane;
  put_scalar(w, s.to[0], mask), put_scalar(w, s.to[1], mask);
}

template <class T> [[gnu::noinline]] void put(Wave &w, const Step &s, Carrying<T> *values) {
  T plain[LANES];
  u64 mask = 0;
  EACH_LANE(w) plain[lane] = values[lane].value, mask |= (u64)values[lane].carry << lane;
  put(w, s, plain), put_scalar(w, s.to[1], mask & w.active);
}

template <class T> struct Fetched {
  T values[LANES];
  Fetched(Wave &w, const Operand &o) { fetch(w, o, values); }
};

template <u32... I> struct Indices {};
template <class, u32... I> using IndicesOf = Indices<I...>;

template <auto function, class Result, class... Arguments, u32... I>
void apply_to_lanes(Wave &w, const Step &s, Result (*)(Arguments...), Indices<I...>) {
  Result results[LANES];
  [&](const Fetched<Arguments> &...in) { EACH_LANE(w) results[lane] = function(in.values[lane]...); }(
      Fetched<Arguments>(w, s.from[I])...);
  put(w, s, results);
}

template <auto function, class Result, class... Arguments, u32... I>
void apply_to_scalars(Wave &w, const Step &s, Result (*)(u32 &, Arguments...), Indices<I...>) {
  put_scalar(w, s.to[0], function(w.s[SCC], uniform<Arguments>(w, s.from[I])...));
}

template <class Result, class... Arguments> constexpr u32 arity(Result (*)(Arguments...)) {
  return sizeof...(Arguments);
}
template <u32 COUNT> using UpTo = __make_integer_seq<IndicesOf, u32, COUNT>;

template <auto function> void lanewise(Wave &w, const Step &s) {
  apply_to_lanes<function>(w, s, +function, UpTo<arity(+function)>());
}
template <auto function> void scalar(Wave &w, const Step &s) {
  apply_to_scalars<function>(w, s, +function, UpTo<arity(+function) - 1>());
}

// A row of a table: the name, the result's type, the parameters and the value. The name ends in
// the `suffix` that is in scope. A scalar operation may read and set `scc`.
#define UNWRAPPED(...) __VA_OPT__(, ) __VA_ARGS__
#define VECTOR(stem, Result, parameters, ...) \
  define(#stem, suffix, lanewise<[] parameters -> Result { return __VA_ARGS__; }>)
#define SCALAR(stem, Result, parameters, ...) \
  define(#stem, suffix, scalar<[](u32 &scc UNWRAPPED parameters) -> Result { return __VA_ARGS__; }>)
