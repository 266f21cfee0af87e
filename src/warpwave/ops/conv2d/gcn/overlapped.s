// The third rung: loads are under way during the multiplications.
//
// Vector loads return in order, so the next pixels go to a second set of registers, and a wait
// leaves them out. Scalar loads return in any order, so every wait is for all of them: one half of
// the filters is loaded while the other is multiplied.
.set PIXELS, 4
.set FILTERS, 16
.include "frame.inc"

.set HALF, FILTERS / 2
.set others, values + 4 * PIXELS

.macro FOUR_CHANNELS current, next
  s_waitcnt lgkmcnt(0)
  EACH_FILTER HALF, HALF, LOAD_FILTER
  s_sub_u32 s[channels], s[channels], 4
  s_cmp_gt_u32 s[channels], 0
  s_cselect_b32 s3, 16, 0  // the last round loads its own channels again, not those past the end
  STEP x, s3
  EACH_PIXEL LOAD_PIXEL \next
  s_waitcnt vmcnt(PIXELS)
  EACH_FILTER 0, HALF, MULTIPLY \current
  s_waitcnt lgkmcnt(0)
  STEP weight, s3
  EACH_FILTER 0, HALF, LOAD_FILTER
  EACH_FILTER HALF, HALF, MULTIPLY \current
  s_cmp_gt_u32 s[channels], 0
.endm

BEGIN_KERNEL conv_overlapped
  PROLOGUE
  EACH_PIXEL LOAD_PIXEL values
  EACH_FILTER 0, HALF, LOAD_FILTER
.Lchannels:
  FOUR_CHANNELS values, others
  s_cbranch_scc0 .Lsummed
  FOUR_CHANNELS others, values
  s_cbranch_scc1 .Lchannels
.Lsummed:
  EPILOGUE conv_overlapped
