#pragma once
#ifdef __DRIVER_TYPES_H__
#define CHECK(call) \
  if (cudaError_t status = call) throw std::runtime_error(cudaGetErrorString(status))
#endif
