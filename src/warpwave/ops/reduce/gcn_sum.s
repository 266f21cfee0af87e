// A block of 256 threads adds up 4,096 floats of `x`, and writes their sum to out[block].
//
// DPP lets an addition take one operand from another lane, so a wave sums without touching memory.
.include "amd/gcn.inc"

// SGPRs. `x` is extended to a buffer resource.
.set x, 4
.set out, 8
.set count, 10  // 64 bits
// VGPRs.
.set thread, 0
.set offset, 1
.set sum, 4     // and 15 more

// Leaves the total in lane 63. DPP needs two wait states after a register was written: `s_nop 1`.
.macro WAVE_SUM
  .irp distance, 1, 2, 4, 8  // within each row of 16, with zeros coming in from the left
    s_nop 1
    v_add_f32_dpp v[sum], v[sum], v[sum] row_shr:\distance bound_ctrl:0
  .endr
  s_nop 1  // rows 1 and 3 add the row before, and then rows 2 and 3 add the first two
  v_add_f32_dpp v[sum], v[sum], v[sum] row_bcast:15 row_mask:0xa
  s_nop 1
  v_add_f32_dpp v[sum], v[sum], v[sum] row_bcast:31 row_mask:0xc
.endm

BEGIN_KERNEL reduce_sum
  s_load_dwordx2 s[x:x+1], s[0:1], 0
  s_load_dwordx4 s[out:out+3], s[0:1], 8
  v_lshlrev_b32 v[offset], 4, v[thread]
  s_waitcnt lgkmcnt(0)
  ADVANCE x, s2, 4096
  ADVANCE out, s2, 1
  // Only the last block has fewer than 4,096 elements.
  s_lshr_b64 s[0:1], s[count:count+1], 12
  s_and_b32 s3, s[count], 4095
  s_cmp_eq_u32 s0, s2
  s_cselect_b32 s3, s3, 4096
  AS_BUFFER x, s3
  .irp first, 0, 4, 8, 12
    buffer_load_dwordx4 v[sum+\first:sum+\first+3], v[offset], s[x:x+3], 0 offen
    v_add_u32 v[offset], 4096, v[offset]
  .endr
  s_waitcnt vmcnt(0)

  .irp half, 8, 4, 2, 1  // a tree in the lane's own registers
    .set i, 0
    .rept \half
      v_add_f32 v[sum+i], v[sum+i], v[sum+i+\half]
      .set i, i + 1
    .endr
  .endr
  WAVE_SUM

  // Each wave's last lane leaves its total in LDS, and the very last one adds up the four.
  s_lshl_b64 exec, 1, 63
  v_lshrrev_b32 v[offset], 6, v[thread]
  v_lshlrev_b32 v[offset], 2, v[offset]
  ds_write_b32 v[offset], v[sum]
  s_waitcnt lgkmcnt(0)
  s_barrier
  v_cmpx_eq_u32 vcc, 255, v[thread]
  v_mov_b32 v[offset], 0
  ds_read_b128 v[sum:sum+3], v[offset]
  s_waitcnt lgkmcnt(0)
  v_add_f32 v[sum], v[sum], v[sum+1]
  v_add_f32 v[sum+2], v[sum+2], v[sum+3]
  v_add_f32 v[sum], v[sum], v[sum+2]
  global_store_dword v[offset], v[sum], s[out:out+1]
  s_endpgm
END_KERNEL reduce_sum, 256, 16, 24, {.offset: 0, .size: 8, .value_kind: global_buffer}, {.offset: 8, .size: 8, .value_kind: global_buffer}, {.offset: 16, .size: 8, .value_kind: by_value}
