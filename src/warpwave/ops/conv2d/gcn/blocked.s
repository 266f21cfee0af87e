// The second rung: a lane has 4 x 16 results in registers, and loads four channels at a time. So 20
// loads feed 256 multiplications. The count of channels is a multiple of four.
.set PIXELS, 4
.set FILTERS, 16
.include "frame.inc"

BEGIN_KERNEL conv_blocked
  PROLOGUE
.Lchannels:
  EACH_PIXEL LOAD_PIXEL values
  EACH_FILTER 0, FILTERS, LOAD_FILTER
  s_waitcnt vmcnt(0) lgkmcnt(0)
  EACH_FILTER 0, FILTERS, MULTIPLY values
  STEP x, 16
  STEP weight, 16
  s_sub_u32 s[channels], s[channels], 4
  s_cmp_gt_u32 s[channels], 0
  s_cbranch_scc1 .Lchannels
  EPILOGUE conv_blocked
