// A 1x1 convolution on channels-last float32, all but its loop over the channels:
//
//   out[pixel][filter] = bias[filter] + the sum over c of x[pixel][c] * weight[filter][c]
//
// A block is one wave, with 64 * PIXELS pixels and FILTERS filters. All its lanes want the same
// weights, so those come through the scalar unit and take no vector register and no LDS.
.include "amd/gcn.inc"

// SGPRs. The first twelve are the arguments, with pitches in words. `bias` may be null.
.set x, 4
.set weight, 6
.set bias, 8
.set out, 10
.set pixels, 12
.set filters, 13
.set channels, 14
.set x_pitch, 15
.set weight_pitch, 16
.set out_pitch, 17
.set bias_step, 18
.set filter_bits, 19  // the low bits of a block's number count its filters
.set filter_offsets, 20
.set weights, 36      // up to four channels of each filter

// VGPRs.
.set lane, 0
.set spare, 1
.set pixel_offsets, 4
.set accum, 8          // FILTERS for each pixel
.set values, accum + PIXELS * FILTERS

// Runs a macro with `p` for each pixel, or with `f` for some filters.
.macro EACH_PIXEL body:vararg
  .set p, 0
  .rept PIXELS
    \body
    .set p, p + 1
  .endr
.endm
.macro EACH_FILTER first, count, body:vararg
  .set f, \first
  .rept \count
    \body
    .set f, f + 1
  .endr
.endm

// Pixels and filters past the end repeat the last one, so that no load needs a check.
.macro LOCATE_PIXEL
  v_add_u32 v[spare], 64 * p, v[lane]
  v_min_u32 v[spare], s1, v[spare]
  v_mul_u32_u24 v[pixel_offsets+p], s0, v[spare]
.endm
.macro LOCATE_FILTER
  s_min_u32 s[filter_offsets+f], s1, f
  s_mul_i32 s[filter_offsets+f], s[filter_offsets+f], s0
.endm
.macro START_ACCUM
  v_readlane_b32 s0, v[spare], f
  EACH_PIXEL v_mov_b32 v[accum+p*FILTERS+f], s0
.endm

// Afterwards the pointers and the counts start at this block's own pixels and filters.
.macro PROLOGUE
  s_load_dwordx8 s[x:x+7], s[0:1], 0
  s_load_dwordx8 s[pixels:pixels+7], s[0:1], 32
  s_waitcnt lgkmcnt(0)
  TAKE_BITS s3, s[filter_bits]
  s_mul_i32 s3, s3, FILTERS
  s_mul_i32 s2, s2, 64 * PIXELS
  s_sub_u32 s[pixels], s[pixels], s2
  s_sub_i32 s[filters], s[filters], s3
  s_cmp_le_i32 s[filters], 0
  s_cbranch_scc1 .Ldone
  ADVANCE x, s2, s[x_pitch]
  ADVANCE weight, s3, s[weight_pitch]
  ADVANCE out, s2, s[out_pitch]
  ADVANCE out, s3, 1

  // Lane f fetches the bias of filter f.
  v_mov_b32 v[spare], 0
  s_cmp_eq_u64 s[bias:bias+1], 0
  s_cbranch_scc1 .Lbiased
  ADVANCE bias, s3, s[bias_step]
  s_sub_u32 s1, s[filters], 1
  s_lshl_b32 s0, s[bias_step], 2
  v_min_u32 v[spare], s1, v[lane]
  v_mov_b32 v[spare+1], s[bias]
  v_mov_b32 v[spare+2], s[bias+1]
  v_mad_i64_i32 v[spare+1:spare+2], vcc, v[spare], s0, v[spare+1:spare+2]
  global_load_dword v[spare], v[spare+1:spare+2], off
  s_waitcnt vmcnt(0)
.Lbiased:
  EACH_FILTER 0, FILTERS, START_ACCUM

  s_lshl_b32 s0, s[x_pitch], 2
  s_sub_u32 s1, s[pixels], 1
  EACH_PIXEL LOCATE_PIXEL
  s_lshl_b32 s0, s[weight_pitch], 2
  s_sub_u32 s1, s[filters], 1
  EACH_FILTER 0, FILTERS, LOCATE_FILTER
.endm

.macro STEP pointer, bytes
  s_add_u32 s[\pointer], s[\pointer], \bytes
  s_addc_u32 s[\pointer+1], s[\pointer+1], 0
.endm

// For the rungs that take four channels at a time.
.macro LOAD_PIXEL into
  global_load_dwordx4 v[\into+4*p:\into+4*p+3], v[pixel_offsets+p], s[x:x+1]
.endm
.macro LOAD_FILTER
  s_load_dwordx4 s[weights+4*f:weights+4*f+3], s[weight:weight+1], s[filter_offsets+f]
.endm
.macro MULTIPLY from
  .irp c, 0, 1, 2, 3
    EACH_PIXEL v_fma_f32 v[accum+p*FILTERS+f], v[\from+4*p+\c], s[weights+4*f+\c], v[accum+p*FILTERS+f]
  .endr
.endm

.macro STORE_ONE skip
  s_cmp_le_u32 s[filters], f
  s_cbranch_scc1 \skip
  global_store_dword v[spare], v[accum+p*FILTERS+f], s[out:out+1] offset:4*f
.endm
.macro STORE_FOUR
  global_store_dwordx4 v[spare], v[accum+p*FILTERS+4*f:accum+p*FILTERS+4*f+3], s[out:out+1] offset:16*f
.endm
.macro STORE_PIXEL
  v_add_u32 v[spare], 64 * p, v[lane]
  v_cmpx_gt_u32 vcc, s[pixels], v[spare]  // a lane without this pixel has no later one either
  v_mul_u32_u24 v[spare], s0, v[spare]
  .if FILTERS % 4 == 0
    s_cmp_lt_u32 s[filters], FILTERS
    s_cbranch_scc1 .Lragged\@
    EACH_FILTER 0, FILTERS/4, STORE_FOUR
    s_branch .Lstored\@
  .endif
.Lragged\@:
  EACH_FILTER 0, FILTERS, STORE_ONE .Lstored\@
.Lstored\@:
.endm

.macro EPILOGUE symbol
  s_lshl_b32 s0, s[out_pitch], 2
  EACH_PIXEL STORE_PIXEL
.Ldone:
  s_endpgm
  END_KERNEL \symbol, 64, 0, 64, {.offset: 0, .size: 8, .value_kind: global_buffer}, {.offset: 8, .size: 8, .value_kind: global_buffer}, {.offset: 16, .size: 8, .value_kind: global_buffer}, {.offset: 24, .size: 8, .value_kind: global_buffer}, {.offset: 32, .size: 32, .value_kind: by_value}
.endm
