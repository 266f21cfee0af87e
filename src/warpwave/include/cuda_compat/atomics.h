// CUDA's atomics on AMD: relaxed, with block, device or system scope.
#pragma once

// So that only the address decides the type.
template <class T> struct ww_same { typedef T type; };
#define WW_ATOMIC(name, built_in, scope)                                                 \
  template <class T> WW_DEVICE T name(T *address, typename ww_same<T>::type value) {     \
    return __hip_atomic_##built_in(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_##scope); \
  }

#define WW_ATOMICS(suffix, scope, scope_name)                                            \
  WW_ATOMIC(atomicAdd##suffix, fetch_add, scope)                                         \
  WW_ATOMIC(atomicSub##suffix, fetch_sub, scope)                                         \
  WW_ATOMIC(atomicMin##suffix, fetch_min, scope)                                         \
  WW_ATOMIC(atomicMax##suffix, fetch_max, scope)                                         \
  WW_ATOMIC(atomicAnd##suffix, fetch_and, scope)                                         \
  WW_ATOMIC(atomicOr##suffix, fetch_or, scope)                                           \
  WW_ATOMIC(atomicXor##suffix, fetch_xor, scope)                                         \
  WW_ATOMIC(atomicExch##suffix, exchange, scope)                                         \
  template <class T>                                                                     \
  WW_DEVICE T atomicCAS##suffix(T *address, typename ww_same<T>::type expected, typename ww_same<T>::type value) { \
    __hip_atomic_compare_exchange_strong(address, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, \
                                         __HIP_MEMORY_SCOPE_##scope);                    \
    return expected;                                                                     \
  }                                                                                      \
  WW_DEVICE unsigned atomicInc##suffix(unsigned *address, unsigned last) {               \
    return __builtin_amdgcn_atomic_inc32(address, last, __ATOMIC_RELAXED, scope_name);   \
  }                                                                                      \
  WW_DEVICE unsigned atomicDec##suffix(unsigned *address, unsigned last) {               \
    return __builtin_amdgcn_atomic_dec32(address, last, __ATOMIC_RELAXED, scope_name);   \
  }
WW_ATOMICS(, AGENT, "agent")
WW_ATOMICS(_block, WORKGROUP, "workgroup")
WW_ATOMICS(_system, SYSTEM, "")
