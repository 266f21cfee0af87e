// Winograd's F(OUTPUTS x OUTPUTS, WINDOW x WINDOW), as Toom-Cook builds it: polynomials are multiplied at
// SIDE - 1 points and at infinity. A tile of results is A' [(G w G') * (B' x B)] A, where ' transposes.
#pragma once
#include "../digits.h"
#include "../operands.h"

#define THREADS 128
#define OUTPUTS 2
#define SIDE (OUTPUTS + WINDOW - 1)
#define IS_INFINITY(j) ((j) == SIDE - 1)

// Points near 1 in size, and their reciprocals, lose the fewest bits. Row j of B' holds the coefficients
// of the polynomial that is zero at all the other finite points, and G divides by its value at point j.
#if SIDE == 4
#define POINTS {0, 1, -1}
#define AT_OWN_POINTS {-1, 2, 2, 1}
#define POLYNOMIALS {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}
#else
#define POINTS {0, 1, -1, .5f, -2}
#define AT_OWN_POINTS {1, 3, -3, -.9375f, 15, 1}
#define POLYNOMIALS                                                                    \
  {{1, -1.5f, -2, 1.5f, 1, 0}, {0, -1, .5f, 2.5f, 1, 0},   {0, 1, -2.5f, .5f, 1, 0}, \
   {0, -2, -1, 2, 1, 0},       {0, .5f, -1, -.5f, 1, 0}, {0, 1, -1.5f, -2, 1.5f, 1}}
#endif

// These all fold to constants.
WW_FUNCTION float image_factor(int j, int i) {
  const float polynomials[SIDE][SIDE] = POLYNOMIALS;
  return polynomials[j][i];
}

// Point j to the power i, in a polynomial of so many `terms`.
WW_FUNCTION float power_of_point(int j, int i, int terms) {
  const float points[SIDE] = POINTS, p = points[j];
  if (IS_INFINITY(j)) return i == terms - 1;
  return (i & 1 ? p : 1) * (i & 2 ? p * p : 1) * (i & 4 ? p * p * p * p : 1);
}

WW_FUNCTION float result_factor(int i, int j) { return power_of_point(j, i, OUTPUTS); }

WW_FUNCTION float filter_factor(int j, int i) {
  const float at_own_point[SIDE] = AT_OWN_POINTS;
  return power_of_point(j, i, WINDOW) / at_own_point[j];
}

// to = factor * from * factor'. Negative zero is the sum that the compiler may drop.
#define TRANSFORM(to, TO, factor, from, FROM)                                          \
  float to[TO][TO];                                                                    \
  WW_UNROLLED(a, TO) {                                                                 \
    float row[FROM];                                                                   \
    WW_UNROLLED(j, FROM) {                                                             \
      row[j] = -0.f;                                                                   \
      WW_UNROLLED(i, FROM) if (factor(a, i)) row[j] = ww_fma(factor(a, i), from[i][j], row[j]);    \
    }                                                                                  \
    WW_UNROLLED(b, TO) {                                                               \
      to[a][b] = -0.f;                                                                 \
      WW_UNROLLED(j, FROM) if (factor(b, j)) to[a][b] = ww_fma(factor(b, j), row[j], to[a][b]);    \
    }                                                                                  \
  }

// A matrix for each pair of points, whose `inner` axis is contiguous. Its other axis is tiles if
// CHANNELS_LAST, and else its inner one is. Only filters always have their channels inner.
typedef struct { Radix inner; int outer, pitch, size; } Matrices;

// The tiles of the whole result are transformed a batch at a time, from `first` on. The
// channels and filters are those of one group.
typedef struct { Radix across, down; int first, channels, filters; } Tiles;

// `y` and `x` are in the result.
typedef struct { int image, channel, y, x, offset; bool exists; } Place;

WW_FUNCTION Place place_of(int index, Matrices m, Tiles tiles) {
  const int inner = take_digit(&index, m.inner);
  int tile = tiles.first + (CHANNELS_LAST ? index : inner);
  const int x = take_digit(&tile, tiles.across), y = take_digit(&tile, tiles.down);
  const Place place = {tile, CHANNELS_LAST ? inner : index, y * OUTPUTS, x * OUTPUTS, index * m.pitch + inner, index < m.outer};
  return place;
}
