// NCHW to NHWC for 32-bit elements: each image is a `rows` x `columns` matrix to be transposed.
//
// A block of four waves reads a 64 x 64 tile along its rows, and writes it along its columns. In
// between, the tile is in LDS with rows padded to 65 dwords (260 bytes), which avoids bank
// conflicts.
.include "amd/gcn.inc"

// SGPRs. `x` and `out` are extended to buffer resources.
.set x, 4
.set out, 8
.set rows, 12
.set columns, 13
.set row_bits, 14
.set column_bits, 15
.set top, 16
.set left, 17
.set height, 18  // of this tile
.set width, 19
// VGPRs.
.set thread, 0
.set lane, 1
.set first_line, 2  // a wave has 16 lines of the tile, first rows and then columns
.set offset, 3
.set lds_address, 4
.set outside, 5
.set words, 8

// A buffer of `lines` lines of `length` words, `pitch` apart. Its end cuts off the lines beyond, and
// a lane past the length gets an offset that lies outside any buffer. s3 is the pitch in bytes.
.macro OPEN_LINES resource, lines, length, pitch
  s_mul_i32 s3, \lines, \pitch
  AS_BUFFER \resource, s3
  s_lshl_b32 s3, \pitch, 2
  v_mul_lo_u32 v[offset], v[first_line], s3
  v_lshl_add_u32 v[offset], v[lane], 2, v[offset]
  v_cmp_gt_u32 vcc, \length, v[lane]
  v_cndmask_b32 v[offset], v[outside], v[offset], vcc
.endm

.macro EACH_LINE body
  .set line, 0
  .rept 16
    \body
    .set line, line + 1
  .endr
.endm
.macro LOAD_LINE
  buffer_load_dword v[words+line], v[offset], s[x:x+3], 0 offen
  v_add_u32 v[offset], s3, v[offset]
.endm
.macro WRITE_ROW
  s_waitcnt vmcnt(15 - line)
  ds_write_b32 v[lds_address], v[words+line] offset:260*line
.endm
.macro READ_COLUMN
  ds_read_b32 v[words+line], v[lds_address] offset:4*line
.endm
.macro STORE_LINE
  buffer_store_dword v[words+line], v[offset], s[out:out+3], 0 offen
  v_add_u32 v[offset], s3, v[offset]
.endm

BEGIN_KERNEL transpose_nhwc
  s_load_dwordx2 s[x:x+1], s[0:1], 0
  s_load_dwordx2 s[out:out+1], s[0:1], 8
  s_load_dwordx4 s[rows:rows+3], s[0:1], 16
  v_and_b32 v[lane], 63, v[thread]
  v_lshrrev_b32 v[first_line], 6, v[thread]
  v_lshlrev_b32 v[first_line], 4, v[first_line]
  v_mov_b32 v[outside], 0x80000000
  s_waitcnt lgkmcnt(0)
  TAKE_BITS s[left], s[column_bits]
  TAKE_BITS s[top], s[row_bits]
  s_lshl_b32 s[left], s[left], 6
  s_lshl_b32 s[top], s[top], 6
  s_sub_i32 s[width], s[columns], s[left]
  s_sub_i32 s[height], s[rows], s[top]
  s_min_i32 s[width], s[width], 64
  s_min_i32 s[height], s[height], 64
  s_min_i32 s3, s[width], s[height]
  s_cmp_le_i32 s3, 0
  s_cbranch_scc1 .Ldone
  s_mul_i32 s3, s[rows], s[columns]
  ADVANCE x, s2, s3
  ADVANCE x, s[top], s[columns]
  ADVANCE x, s[left], 1
  ADVANCE out, s2, s3
  ADVANCE out, s[left], s[rows]
  ADVANCE out, s[top], 1

  OPEN_LINES x, s[height], s[width], s[columns]
  EACH_LINE LOAD_LINE
  v_mul_u32_u24 v[lds_address], 260, v[first_line]
  v_lshl_add_u32 v[lds_address], v[lane], 2, v[lds_address]
  EACH_LINE WRITE_ROW
  s_waitcnt lgkmcnt(0)
  s_barrier
  v_mul_u32_u24 v[lds_address], 260, v[lane]
  v_lshl_add_u32 v[lds_address], v[first_line], 2, v[lds_address]
  EACH_LINE READ_COLUMN
  OPEN_LINES out, s[width], s[height], s[rows]
  s_waitcnt lgkmcnt(0)
  EACH_LINE STORE_LINE
.Ldone:
  s_endpgm
END_KERNEL transpose_nhwc, 256, 16640, 32, {.offset: 0, .size: 8, .value_kind: global_buffer}, {.offset: 8, .size: 8, .value_kind: global_buffer}, {.offset: 16, .size: 16, .value_kind: by_value}
