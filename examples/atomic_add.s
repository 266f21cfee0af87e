// total[0] += x[i] for 64 values a block, on gfx900, which has no atomic addition of floats.
//
// Each lane reads the total, adds its value, and swaps the sum in if the total is still the same.
// The lanes that lost the race go round again. Their order varies, and with it the last bits.
.include "gcn.inc"

// SGPRs, which are the arguments.
.set x, 4
.set total, 6
.set count, 8
// VGPRs. A swap takes the new value and the expected one as a pair.
.set offset, 0
.set value, 1
.set new, 2
.set expected, 3
.set found, 4

BEGIN_KERNEL atomic_add
  s_load_dwordx4 s[x:x+3], s[0:1], 0
  s_load_dword s[count], s[0:1], 16
  v_lshl_add_u32 v[offset], s2, 6, v0
  s_waitcnt lgkmcnt(0)
  v_cmpx_gt_u32 vcc, s[count], v[offset]
  v_lshlrev_b32 v[offset], 2, v[offset]
  global_load_dword v[value], v[offset], s[x:x+1]
  v_mov_b32 v[offset], 0
  global_load_dword v[found], v[offset], s[total:total+1] glc
  s_waitcnt vmcnt(0)
.Lagain:
  v_mov_b32 v[expected], v[found]
  v_add_f32 v[new], v[expected], v[value]
  global_atomic_cmpswap v[found], v[offset], v[new:expected], s[total:total+1] glc
  s_waitcnt vmcnt(0)
  v_cmpx_ne_u32 vcc, v[found], v[expected]  // as bits, or a NaN would go round for ever
  s_cbranch_execnz .Lagain
  s_endpgm
END_KERNEL atomic_add, 64, 0, 20, {.offset: 0, .size: 8, .value_kind: global_buffer}, {.offset: 8, .size: 8, .value_kind: global_buffer}, {.offset: 16, .size: 4, .value_kind: by_value}
