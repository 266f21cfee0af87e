#pragma once
template <class T> __host__ __device__ T squared(T x) { return x * x; }
