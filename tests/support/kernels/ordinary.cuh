template <class T> __device__ void exchange(T &a, T &b) {
  const T held = a;
  a = b, b = held;
}
