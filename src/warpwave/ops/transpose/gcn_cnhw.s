// NCHW to CNHW for 32-bit elements. Planes stay whole, so this is only a copy: a block of 256
// threads takes 1,024 dwords of one plane, and the range check of a buffer handles the end of the
// plane.
.include "amd/gcn.inc"

// SGPRs. `x` and `out` are extended to buffer resources.
.set x, 4
.set out, 8
.set images, 12
.set channels, 13
.set length, 14
.set channel_bits, 15
.set part_bits, 16
.set start, 17
.set channel, 18

BEGIN_KERNEL transpose_cnhw
  s_load_dwordx2 s[x:x+1], s[0:1], 0
  s_load_dwordx2 s[out:out+1], s[0:1], 8
  s_load_dwordx4 s[images:images+3], s[0:1], 16
  s_load_dword s[part_bits], s[0:1], 32
  v_lshlrev_b32 v0, 4, v0
  s_waitcnt lgkmcnt(0)
  TAKE_BITS s[start], s[part_bits]
  TAKE_BITS s[channel], s[channel_bits]  // which leaves the image in s2
  s_lshl_b32 s[start], s[start], 10
  s_cmp_ge_u32 s[start], s[length]
  s_cbranch_scc1 .Ldone
  s_cmp_ge_u32 s[channel], s[channels]
  s_cbranch_scc1 .Ldone

  s_mul_i32 s3, s2, s[channels]
  s_add_u32 s3, s3, s[channel]
  ADVANCE x, s3, s[length]
  ADVANCE x, s[start], 1
  s_mul_i32 s3, s[channel], s[images]
  s_add_u32 s3, s3, s2
  ADVANCE out, s3, s[length]
  ADVANCE out, s[start], 1
  s_sub_u32 s3, s[length], s[start]
  s_min_u32 s3, s3, 1024
  AS_BUFFER x, s3
  AS_BUFFER out, s3

  buffer_load_dwordx4 v[4:7], v0, s[x:x+3], 0 offen
  s_waitcnt vmcnt(0)
  buffer_store_dwordx4 v[4:7], v0, s[out:out+3], 0 offen
.Ldone:
  s_endpgm
END_KERNEL transpose_cnhw, 256, 0, 36, {.offset: 0, .size: 8, .value_kind: global_buffer}, {.offset: 8, .size: 8, .value_kind: global_buffer}, {.offset: 16, .size: 20, .value_kind: by_value}
