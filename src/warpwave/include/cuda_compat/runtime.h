// The runtime API, declared so that host code can be read. Nothing here is ever linked or run, so
// most constants lack their true values, and the rarer functions take any arguments.
#pragma once

#define CUDART_VERSION 13000
#define CUDA_VERSION CUDART_VERSION
// Programs' helper headers test for these, the guards of NVIDIA's headers.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define CUDARTAPI
#define CUDART_CB

enum cudaError {
  cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInitializationError,
  cudaErrorCudartUnloading, cudaErrorInvalidConfiguration, cudaErrorInvalidPitchValue, cudaErrorInvalidSymbol,
  cudaErrorInvalidDevicePointer, cudaErrorInvalidMemcpyDirection, cudaErrorInsufficientDriver,
  cudaErrorInvalidDeviceFunction, cudaErrorNoDevice, cudaErrorInvalidDevice, cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidResourceHandle, cudaErrorNotReady, cudaErrorIllegalAddress, cudaErrorLaunchOutOfResources,
  cudaErrorLaunchTimeout, cudaErrorLaunchFailure, cudaErrorPeerAccessAlreadyEnabled,
  cudaErrorPeerAccessNotEnabled, cudaErrorAssert, cudaErrorMisalignedAddress, cudaErrorNotPermitted,
  cudaErrorNotSupported, cudaErrorUnknown
};
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock, cudaDevAttrMaxBlockDimX, cudaDevAttrMaxBlockDimY, cudaDevAttrMaxBlockDimZ,
  cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY, cudaDevAttrMaxGridDimZ, cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrTotalConstantMemory, cudaDevAttrWarpSize, cudaDevAttrMaxRegistersPerBlock,
  cudaDevAttrMaxRegistersPerMultiprocessor, cudaDevAttrClockRate, cudaDevAttrMemoryClockRate,
  cudaDevAttrGlobalMemoryBusWidth, cudaDevAttrL2CacheSize, cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxThreadsPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor,
  cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor, cudaDevAttrComputeMode,
  cudaDevAttrIntegrated, cudaDevAttrCanMapHostMemory, cudaDevAttrConcurrentKernels,
  cudaDevAttrAsyncEngineCount, cudaDevAttrGpuOverlap, cudaDevAttrKernelExecTimeout,
  cudaDevAttrUnifiedAddressing, cudaDevAttrManagedMemory, cudaDevAttrConcurrentManagedAccess,
  cudaDevAttrPageableMemoryAccess, cudaDevAttrCooperativeLaunch, cudaDevAttrMemoryPoolsSupported,
  cudaDevAttrEccEnabled, cudaDevAttrPciBusId, cudaDevAttrPciDeviceId,
  cudaDevAttrSingleToDoublePrecisionPerfRatio
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout
};
enum cudaSharedCarveout {
  cudaSharedmemCarveoutDefault, cudaSharedmemCarveoutMaxL1, cudaSharedmemCarveoutMaxShared
};
enum cudaFuncCache {
  cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual
};
enum cudaSharedMemConfig {
  cudaSharedMemBankSizeDefault, cudaSharedMemBankSizeFourByte, cudaSharedMemBankSizeEightByte
};
enum cudaLimit {
  cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize, cudaLimitMaxL2FetchGranularity,
  cudaLimitPersistingL2CacheSize
};
enum cudaComputeMode {
  cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited, cudaComputeModeExclusiveProcess
};
enum cudaMemoryType {
  cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice, cudaMemoryTypeManaged
};
enum cudaMemLocationType {
  cudaMemLocationTypeInvalid, cudaMemLocationTypeDevice, cudaMemLocationTypeHost, cudaMemLocationTypeHostNuma
};
enum cudaMemoryAdvise {
  cudaMemAdviseSetReadMostly, cudaMemAdviseUnsetReadMostly, cudaMemAdviseSetPreferredLocation,
  cudaMemAdviseUnsetPreferredLocation, cudaMemAdviseSetAccessedBy, cudaMemAdviseUnsetAccessedBy
};
enum cudaMemPoolAttr {
  cudaMemPoolAttrReleaseThreshold, cudaMemPoolAttrReservedMemCurrent, cudaMemPoolAttrReservedMemHigh,
  cudaMemPoolAttrUsedMemCurrent, cudaMemPoolAttrUsedMemHigh
};
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed
};
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated
};
enum cudaChannelFormatKind {
  cudaChannelFormatKindSigned, cudaChannelFormatKindUnsigned, cudaChannelFormatKindFloat,
  cudaChannelFormatKindNone
};
enum cudaResourceType {
  cudaResourceTypeArray, cudaResourceTypeMipmappedArray, cudaResourceTypeLinear, cudaResourceTypePitch2D
};
enum cudaTextureAddressMode {
  cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder
};
enum cudaTextureFilterMode {
  cudaFilterModePoint, cudaFilterModeLinear
};
enum cudaTextureReadMode {
  cudaReadModeElementType, cudaReadModeNormalizedFloat
};
enum cudaSurfaceBoundaryMode {
  cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap
};
enum cudaAccessProperty { cudaAccessPropertyNormal, cudaAccessPropertyStreaming, cudaAccessPropertyPersisting };
enum cudaStreamAttrID { cudaStreamAttributeAccessPolicyWindow };
enum ww_flags {
  cudaHostAllocDefault, cudaHostAllocPortable, cudaHostAllocMapped, cudaHostAllocWriteCombined,
  cudaHostRegisterDefault, cudaHostRegisterPortable, cudaHostRegisterMapped, cudaStreamDefault,
  cudaStreamNonBlocking, cudaEventDefault, cudaEventBlockingSync, cudaEventDisableTiming,
  cudaEventInterprocess, cudaDeviceScheduleAuto, cudaDeviceScheduleSpin, cudaDeviceScheduleYield,
  cudaDeviceScheduleBlockingSync, cudaDeviceBlockingSync, cudaDeviceMapHost, cudaMemAttachGlobal,
  cudaMemAttachHost, cudaMemAttachSingle, cudaArrayDefault, cudaArrayLayered, cudaArrayCubemap,
  cudaArraySurfaceLoadStore, cudaCpuDeviceId, cudaInvalidDeviceId,
  cudaIpcMemLazyEnablePeerAccess
};

typedef cudaError cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef struct CUgraph_st *cudaGraph_t;
typedef struct CUgraphExec_st *cudaGraphExec_t;
typedef struct CUgraphNode_st *cudaGraphNode_t;
typedef struct CUmemPoolHandle_st *cudaMemPool_t;
typedef struct cudaArray *cudaArray_t;
typedef struct cudaGraphicsResource *cudaGraphicsResource_t;
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
typedef void (*cudaHostFn_t)(void *);
typedef void (*cudaStreamCallback_t)(cudaStream_t, cudaError_t, void *);
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

struct cudaDeviceProp {
  char name[256], gcnArchName[256];
  struct { char bytes[16]; } uuid;
  size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor,
      reservedSharedMemPerBlock, memPitch, textureAlignment, texturePitchAlignment, surfaceAlignment;
  int maxThreadsDim[3], maxGridSize[3], maxTexture1D, maxTexture2D[2], maxTexture3D[3];
  int major, minor, warpSize, multiProcessorCount, regsPerBlock, regsPerMultiprocessor,
      maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxBlocksPerMultiProcessor, clockRate, memoryClockRate,
      memoryBusWidth, l2CacheSize, persistingL2CacheMaxSize, accessPolicyMaxWindowSize, computeMode,
      deviceOverlap, kernelExecTimeoutEnabled, asyncEngineCount, concurrentKernels, integrated,
      canMapHostMemory, unifiedAddressing, managedMemory, concurrentManagedAccess, pageableMemoryAccess,
      memoryPoolsSupported, cooperativeLaunch, clusterLaunch, streamPrioritiesSupported,
      globalL1CacheSupported, localL1CacheSupported, computePreemptionSupported, ECCEnabled, tccDriver,
      isMultiGpuBoard, pciBusID, pciDeviceID, pciDomainID;
};
struct cudaFuncAttributes {
  size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
  int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, maxDynamicSharedSizeBytes;
};
struct cudaPointerAttributes { cudaMemoryType type; int device; void *devicePointer, *hostPointer; };
struct cudaMemLocation { cudaMemLocationType type; int id; };
struct cudaIpcMemHandle_t { char reserved[64]; };
struct cudaIpcEventHandle_t { char reserved[64]; };
struct cudaAccessPolicyWindow { void *base_ptr; size_t num_bytes; float hitRatio; cudaAccessProperty hitProp, missProp; };
union cudaStreamAttrValue { cudaAccessPolicyWindow accessPolicyWindow; int priority; };
struct cudaExtent { size_t width, height, depth; };
struct cudaPos { size_t x, y, z; };
struct cudaPitchedPtr { void *ptr; size_t pitch, xsize, ysize; };
struct cudaMemcpy3DParms {
  cudaArray_t srcArray; cudaPos srcPos; cudaPitchedPtr srcPtr;
  cudaArray_t dstArray; cudaPos dstPos; cudaPitchedPtr dstPtr;
  cudaExtent extent; cudaMemcpyKind kind;
};
struct cudaKernelNodeParams { void *func; dim3 gridDim, blockDim; unsigned sharedMemBytes; void **kernelParams, **extra; };
struct cudaMemsetParams { void *dst; size_t pitch; unsigned value, elementSize; size_t width, height; };
struct cudaHostNodeParams { cudaHostFn_t fn; void *userData; };
struct cudaChannelFormatDesc { int x, y, z, w; cudaChannelFormatKind f; };
struct cudaResourceDesc {
  cudaResourceType resType;
  union {
    struct { cudaArray_t array; } array;
    struct { void *devPtr; cudaChannelFormatDesc desc; size_t sizeInBytes; } linear;
    struct { void *devPtr; cudaChannelFormatDesc desc; size_t width, height, pitchInBytes; } pitch2D;
  } res;
};
struct cudaTextureDesc {
  cudaTextureAddressMode addressMode[3]; cudaTextureFilterMode filterMode; cudaTextureReadMode readMode;
  int sRGB; float borderColor[4]; int normalizedCoords;
};

// Clang turns <<<...>>> into calls of these.
extern "C" cudaError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);
extern "C" cudaError_t hipConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);

const char *cudaGetErrorString(cudaError_t), *cudaGetErrorName(cudaError_t);
cudaError_t cudaGetLastError(), cudaPeekAtLastError(), cudaDeviceSynchronize(), cudaDeviceReset();
cudaError_t cudaFree(void *), cudaFreeHost(void *), cudaStreamDestroy(cudaStream_t), cudaEventDestroy(cudaEvent_t);
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind);
cudaError_t cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t shared = 0, cudaStream_t = 0);
template <class T> cudaError_t cudaLaunchKernel(T *kernel, dim3, dim3, void **arguments, size_t shared = 0, cudaStream_t = 0);
cudaError_t cudaMalloc(void **, size_t bytes);
template <class T> cudaError_t cudaMalloc(T **, size_t bytes);
cudaExtent make_cudaExtent(size_t, size_t, size_t);
cudaPos make_cudaPos(size_t, size_t, size_t);
cudaPitchedPtr make_cudaPitchedPtr(void *, size_t, size_t, size_t);
cudaChannelFormatDesc cudaCreateChannelDesc(int, int, int, int, cudaChannelFormatKind);
template <class T> cudaChannelFormatDesc cudaCreateChannelDesc();

#define WW_CALL(name) template <class... Arguments> cudaError_t name(Arguments &&...);
WW_CALL(cudaMallocHost) WW_CALL(cudaMallocManaged) WW_CALL(cudaMallocPitch) WW_CALL(cudaMalloc3D)
WW_CALL(cudaMallocArray) WW_CALL(cudaMalloc3DArray) WW_CALL(cudaMallocAsync) WW_CALL(cudaMallocFromPoolAsync)
WW_CALL(cudaFreeAsync) WW_CALL(cudaFreeArray) WW_CALL(cudaHostAlloc) WW_CALL(cudaHostRegister)
WW_CALL(cudaHostUnregister) WW_CALL(cudaHostGetDevicePointer) WW_CALL(cudaMemGetInfo) WW_CALL(cudaMemAdvise)
WW_CALL(cudaMemPrefetchAsync) WW_CALL(cudaMemPoolSetAttribute) WW_CALL(cudaMemPoolGetAttribute)
WW_CALL(cudaMemPoolTrimTo) WW_CALL(cudaPointerGetAttributes) WW_CALL(cudaGetSymbolAddress)
WW_CALL(cudaGetSymbolSize)
WW_CALL(cudaMemcpyAsync) WW_CALL(cudaMemcpy2D) WW_CALL(cudaMemcpy2DAsync) WW_CALL(cudaMemcpy3D)
WW_CALL(cudaMemcpy3DAsync) WW_CALL(cudaMemcpyPeer) WW_CALL(cudaMemcpyPeerAsync) WW_CALL(cudaMemcpyToSymbol)
WW_CALL(cudaMemcpyToSymbolAsync) WW_CALL(cudaMemcpyFromSymbol) WW_CALL(cudaMemcpyFromSymbolAsync)
WW_CALL(cudaMemcpyToArray) WW_CALL(cudaMemcpy2DToArray) WW_CALL(cudaMemcpy2DFromArray) WW_CALL(cudaMemset)
WW_CALL(cudaMemsetAsync) WW_CALL(cudaMemset2D) WW_CALL(cudaMemset2DAsync) WW_CALL(cudaMemset3D)
WW_CALL(cudaGetDevice) WW_CALL(cudaSetDevice) WW_CALL(cudaChooseDevice) WW_CALL(cudaGetDeviceCount)
WW_CALL(cudaGetDeviceProperties) WW_CALL(cudaGetDeviceFlags) WW_CALL(cudaSetDeviceFlags)
WW_CALL(cudaDeviceGetAttribute) WW_CALL(cudaDeviceGetLimit) WW_CALL(cudaDeviceSetLimit)
WW_CALL(cudaDeviceGetCacheConfig) WW_CALL(cudaDeviceSetCacheConfig) WW_CALL(cudaDeviceGetSharedMemConfig)
WW_CALL(cudaDeviceSetSharedMemConfig) WW_CALL(cudaDeviceCanAccessPeer) WW_CALL(cudaDeviceEnablePeerAccess)
WW_CALL(cudaDeviceDisablePeerAccess) WW_CALL(cudaDeviceGetPCIBusId) WW_CALL(cudaDeviceGetDefaultMemPool)
WW_CALL(cudaDeviceGetStreamPriorityRange) WW_CALL(cudaDriverGetVersion) WW_CALL(cudaRuntimeGetVersion)
WW_CALL(cudaProfilerStart) WW_CALL(cudaProfilerStop)
WW_CALL(cudaStreamCreate) WW_CALL(cudaStreamCreateWithFlags) WW_CALL(cudaStreamCreateWithPriority)
WW_CALL(cudaStreamSynchronize) WW_CALL(cudaStreamQuery) WW_CALL(cudaStreamWaitEvent)
WW_CALL(cudaStreamAddCallback) WW_CALL(cudaStreamAttachMemAsync) WW_CALL(cudaStreamBeginCapture)
WW_CALL(cudaStreamEndCapture) WW_CALL(cudaStreamIsCapturing) WW_CALL(cudaEventCreate)
WW_CALL(cudaEventCreateWithFlags) WW_CALL(cudaEventRecord) WW_CALL(cudaEventQuery)
WW_CALL(cudaEventSynchronize) WW_CALL(cudaEventElapsedTime)
WW_CALL(cudaFuncGetAttributes) WW_CALL(cudaFuncSetAttribute) WW_CALL(cudaFuncSetCacheConfig)
WW_CALL(cudaFuncSetSharedMemConfig) WW_CALL(cudaLaunchCooperativeKernel) WW_CALL(cudaLaunchHostFunc)
WW_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor) WW_CALL(cudaOccupancyMaxPotentialBlockSize)
WW_CALL(cudaOccupancyMaxPotentialBlockSizeVariableSMem)
WW_CALL(cudaGraphCreate) WW_CALL(cudaGraphClone) WW_CALL(cudaGraphDestroy) WW_CALL(cudaGraphInstantiate)
WW_CALL(cudaGraphInstantiateWithFlags) WW_CALL(cudaGraphLaunch) WW_CALL(cudaGraphUpload)
WW_CALL(cudaGraphGetNodes) WW_CALL(cudaGraphAddKernelNode) WW_CALL(cudaGraphAddMemcpyNode)
WW_CALL(cudaGraphAddMemcpyNode1D) WW_CALL(cudaGraphAddMemsetNode) WW_CALL(cudaGraphAddHostNode)
WW_CALL(cudaGraphAddEmptyNode) WW_CALL(cudaGraphAddDependencies) WW_CALL(cudaGraphExecKernelNodeSetParams)
WW_CALL(cudaGraphExecDestroy)
WW_CALL(cudaStreamSetAttribute) WW_CALL(cudaCtxResetPersistingL2Cache) WW_CALL(cudaDeviceGetP2PAttribute)
WW_CALL(cudaIpcGetMemHandle) WW_CALL(cudaIpcOpenMemHandle) WW_CALL(cudaIpcCloseMemHandle)
WW_CALL(cudaIpcGetEventHandle) WW_CALL(cudaIpcOpenEventHandle) WW_CALL(cudaGetChannelDesc)
WW_CALL(cudaGraphicsMapResources) WW_CALL(cudaGraphicsUnmapResources) WW_CALL(cudaGraphicsUnregisterResource)
WW_CALL(cudaGraphicsResourceGetMappedPointer) WW_CALL(cudaGraphExecUpdate)
WW_CALL(cudaCreateTextureObject) WW_CALL(cudaDestroyTextureObject) WW_CALL(cudaCreateSurfaceObject)
WW_CALL(cudaDestroySurfaceObject)

// The functions that CUDA adds to the host's maths library.
#define WW_ON_HOST(name) double name(double); float name(float), name##f(float); double name(int);
WW_ON_HOST(rsqrt) WW_ON_HOST(rcbrt) WW_ON_HOST(erfinv) WW_ON_HOST(erfcinv) WW_ON_HOST(normcdf) WW_ON_HOST(normcdfinv)
