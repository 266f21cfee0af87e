// The first rung: a lane has one result, and waits for two loads before every multiplication.
.set PIXELS, 1
.set FILTERS, 1
.include "frame.inc"

BEGIN_KERNEL conv_simple
  PROLOGUE
.Lchannel:
  global_load_dword v[values], v[pixel_offsets], s[x:x+1]
  s_load_dword s[weights], s[weight:weight+1], 0
  s_waitcnt vmcnt(0) lgkmcnt(0)
  v_fma_f32 v[accum], v[values], s[weights], v[accum]
  STEP x, 4
  STEP weight, 4
  s_sub_u32 s[channels], s[channels], 1
  s_cmp_gt_u32 s[channels], 0
  s_cbranch_scc1 .Lchannel
  EPILOGUE conv_simple
