// Bit-sliced Life on 32 cells at once: a word holds one binary digit of each cell's neighbour
// count. The packed world is dense. Bit b of word n of a row is cell 32 n + b, and the padding is
// zero.
#pragma once
#include "life.h"

#ifndef WORD  // or a vector of them
#define WORD ww_u32
#endif

typedef struct { WORD ones, twos; } Row;                    // the sum of 3 cells
typedef struct { WORD ones, twos, fours, eights; } Square;  // of 9

// A full adder is two of NVIDIA's LOP3: truth table 0x96 is a ^ b ^ c, and 0xe8 is the majority.
WW_FUNCTION Row add_three(WORD a, WORD b, WORD c) {
#ifdef __CUDA_ARCH__  // left to itself, the compiler shares a ^ b and needs three
  Row sum;
  asm("lop3.b32 %0, %1, %2, %3, 0x96;" : "=r"(sum.ones) : "r"(a), "r"(b), "r"(c));
  asm("lop3.b32 %0, %1, %2, %3, 0xe8;" : "=r"(sum.twos) : "r"(a), "r"(b), "r"(c));
#else
  const Row sum = {a ^ b ^ c, (a & b) | ((a ^ b) & c)};
#endif
  return sum;
}

// A row's last word has `padding` bits without a cell. `west_padding` is that count for the word
// before.
WW_FUNCTION Row add_row(WORD west, WORD own, WORD east, int west_padding, int padding) {
#ifdef __OPENCL_VERSION__  // Oclgrind cannot run the funnel shifts that its compiler makes of the others
  const WORD to_west = rotate(bitselect(own, west << west_padding, (WORD)(1u << 31)), (WORD)1);
  return add_three(to_west, own, own >> 1 | rotate(east & 1, (WORD)(31 - padding)));
#else
  return add_three(own << 1 | west << west_padding >> 31, own, own >> 1 | east << 31 >> padding);
#endif
}

WW_FUNCTION Square add_rows(Row a, Row b, Row c) {
  const Row low = add_three(a.ones, b.ones, c.ones), high = add_three(a.twos, b.twos, c.twos);
  const WORD carry = low.twos & high.ones;
  const Square sum = {low.ones, low.twos ^ high.ones, high.twos ^ carry, high.twos & carry};
  return sum;
}

WW_FUNCTION WORD next_word(WORD alive, Square a, Square b, Square c) {
  const Row ones = add_three(a.ones, b.ones, c.ones), twos = add_three(a.twos, b.twos, c.twos);
  const Row fours = add_three(a.fours, b.fours, c.fours), eights = add_three(a.eights, b.eights, c.eights);
  const Row third = add_three(fours.ones, twos.twos, twos.ones & ones.twos);
  const Row fourth = add_three(eights.ones, fours.twos, third.twos);
  const WORD digits[6] = {alive, ones.ones, twos.ones ^ ones.twos, third.ones, fourth.ones,
                            eights.twos | fourth.twos};
  // The rule's truth table, halved by each digit in turn. The compiler folds most of it away.
  WORD table[64];
  WW_UNROLLED(at, 64) table[at] = 0u - next_state(at % 2, at / 2);
  WW_UNROLLED(digit, 6) WW_UNROLLED(at, 32) if (at < 32 >> digit)
    table[at] = (table[2 * at] & ~digits[digit]) | (table[2 * at + 1] & digits[digit]);
  return table[0];
}
