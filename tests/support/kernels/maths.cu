template <class T> __global__ void functions(const T *in, T *out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const T x = in[i];
  const T results[] = {exp(x), exp2(x), expm1(x), log(x), log2(x), log10(x), log1p(x), sin(x), cos(x),
                       tan(x), asin(x), acos(x), atan(x), sinh(x), cosh(x), tanh(x), erf(x), erfc(x),
                       pow(x, (T)3), pow(x, (T)-1.5), atan2(x, (T)-2), fmod(x, (T)0.75), floor(x), rint(x)};
  for (int k = 0; k < 24; ++k) out[24 * i + k] = results[k];
}
template __global__ void functions<float>(const float *, float *);
template __global__ void functions<double>(const double *, double *);
