// The C library as kernels call it, on AMD.
#pragma once

WW_DEVICE void *memcpy(void *to, const void *from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
WW_DEVICE void *memset(void *to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }
__device__ inline void *operator new(size_t, void *place) noexcept { return place; }
__device__ inline void *operator new[](size_t, void *place) noexcept { return place; }

// Clang turns a call of printf into a record, and asks `__printf_alloc` for room to write it.
extern "C" __device__ int printf(const char *format, ...);

// The runtime passes a buffer among the hidden arguments, and prints its records after the launch.
struct ww_printed { unsigned used, capacity; };
#define WW_IN_SPACE(number) __attribute__((address_space(number)))
extern "C" __device__ __forceinline__ __attribute__((used)) WW_IN_SPACE(1) char *__printf_alloc(unsigned bytes) {
  const int hidden_printf_buffer = 9;  // in pointers, since version 5 of code objects
  const auto hidden = (WW_IN_SPACE(1) ww_printed *const WW_IN_SPACE(4) *)__builtin_amdgcn_implicitarg_ptr();
  const auto buffer = hidden[hidden_printf_buffer];
  if (!buffer) return nullptr;
  unsigned start = __atomic_load_n(&buffer->used, __ATOMIC_RELAXED);
  do {
    if (sizeof(ww_printed) + start + bytes > buffer->capacity) return nullptr;
  } while (!__atomic_compare_exchange_n(&buffer->used, &start, start + bytes, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return (WW_IN_SPACE(1) char *)(buffer + 1) + start;
}
