// CUDA's atomics on AMD: relaxed, and whole across the device.
#pragma once

// So that only the address decides the type.
template <class T> struct ww_same { typedef T type; };
#define WW_ATOMIC(name, built_in)                                                        \
  template <class T> WW_DEVICE T name(T *address, typename ww_same<T>::type value) {     \
    return __hip_atomic_##built_in(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
  }
WW_ATOMIC(atomicAdd, fetch_add)
WW_ATOMIC(atomicSub, fetch_sub)
WW_ATOMIC(atomicMin, fetch_min)
WW_ATOMIC(atomicMax, fetch_max)
WW_ATOMIC(atomicAnd, fetch_and)
WW_ATOMIC(atomicOr, fetch_or)
WW_ATOMIC(atomicXor, fetch_xor)
WW_ATOMIC(atomicExch, exchange)

template <class T>
WW_DEVICE T atomicCAS(T *address, typename ww_same<T>::type expected, typename ww_same<T>::type value) {
  __hip_atomic_compare_exchange_strong(address, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

WW_DEVICE unsigned atomicInc(unsigned *address, unsigned last) {
  return __builtin_amdgcn_atomic_inc32(address, last, __ATOMIC_RELAXED, "agent");
}
WW_DEVICE unsigned atomicDec(unsigned *address, unsigned last) {
  return __builtin_amdgcn_atomic_dec32(address, last, __ATOMIC_RELAXED, "agent");
}
