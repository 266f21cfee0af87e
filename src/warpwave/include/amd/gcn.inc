// Macros for kernels in gfx900 assembly. A kernel starts with the kernarg pointer in s[0:1], the
// workgroup ID in s2, and the thread ID in v0.

.macro BEGIN_KERNEL symbol
  .text
  .globl \symbol
  .protected \symbol
  .type \symbol, @function
  .p2align 8
\symbol:
.endm

// The descriptor tells the hardware what a wave needs, and the metadata tells the runtime.
.macro END_KERNEL symbol, threads, lds_bytes, argument_bytes, arguments:vararg
  .rodata
  .p2align 6
  .amdhsa_kernel \symbol
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size \argument_bytes
    .amdhsa_group_segment_fixed_size \lds_bytes
    .amdhsa_float_denorm_mode_32 3
    .amdhsa_next_free_vgpr .amdgcn.next_free_vgpr
    .amdhsa_next_free_sgpr .amdgcn.next_free_sgpr
  .end_amdhsa_kernel
  .amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: \symbol, .symbol: \symbol\().kd, .max_flat_workgroup_size: \threads, .wavefront_size: 64,
     .kernarg_segment_size: \argument_bytes, .kernarg_segment_align: 8, .args: [\arguments],
     .group_segment_fixed_size: \lds_bytes, .private_segment_fixed_size: 0, .sgpr_count: 102, .vgpr_count: 128}
...
  .end_amdgpu_metadata
.endm

// Advances a pointer in a pair of SGPRs by count * step dwords. Clobbers s[0:1].
.macro ADVANCE pointer, count, step
  s_mul_i32 s0, \count, \step
  s_mul_hi_i32 s1, \count, \step
  s_lshl_b64 s[0:1], s[0:1], 2
  s_add_u32 s[\pointer], s[\pointer], s0
  s_addc_u32 s[\pointer+1], s[\pointer+1], s1
.endm

// Turns the pointer in the first two of four SGPRs into a buffer resource of `words` dwords. Out of
// range, loads return zero and stores are dropped, dword by dword, so an edge needs no branch.
.macro AS_BUFFER resource, words
  s_lshl_b32 s[\resource+2], \words, 2
  s_mov_b32 s[\resource+3], 0x00020000  // plain 32-bit words
.endm

// Takes the lowest bits off the workgroup ID. The grid is one-dimensional and there is no integer
// division, so each axis is padded to a power of two, and the blocks in the padding exit at once.
.macro TAKE_BITS part, bits
  s_bfm_b32 \part, \bits, 0
  s_and_b32 \part, \part, s2
  s_lshr_b32 s2, s2, \bits
.endm
