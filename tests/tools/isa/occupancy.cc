// Asks NVIDIA's calculator, a header of the CUDA runtime, how many blocks fit in each case.
#include <cuda_occupancy.h>
#include <stdio.h>

struct { int capability, warps, shared_per_sm, reserved, registers, threads, shared; } CASES[] = {
#include "cases.h"
};

int main() {
  for (auto one : CASES) {
    cudaOccDeviceProp device;
    device.computeMajor = one.capability / 10, device.computeMinor = one.capability % 10;
    device.numSms = 1, device.warpSize = 32;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = 32 * one.warps;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.sharedMemPerBlock = 48 * 1024, device.sharedMemPerMultiprocessor = one.shared_per_sm;
    device.reservedSharedMemPerBlock = one.reserved;
    device.sharedMemPerBlockOptin = one.shared_per_sm - one.reserved;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = one.registers, kernel.sharedSizeBytes = one.shared;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, one.threads, 0)) return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
