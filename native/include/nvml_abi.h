/* The part of NVML's binary interface that gpupool uses: types, constants and layouts only.
 *
 * Names follow NVIDIA's, so that a test can compile the same expressions against their nvml.h and compare. */
#ifndef GPUPOOL_NVML_ABI_H
#define GPUPOOL_NVML_ABI_H

#define NVML_RESULTS(X)                                                                                      \
    X(NVML_SUCCESS, 0, "Success")                                                                            \
    X(NVML_ERROR_UNINITIALIZED, 1, "Uninitialized")                                                          \
    X(NVML_ERROR_INVALID_ARGUMENT, 2, "Invalid Argument")                                                    \
    X(NVML_ERROR_NOT_SUPPORTED, 3, "Not Supported")                                                          \
    X(NVML_ERROR_NO_PERMISSION, 4, "Insufficient Permissions")                                               \
    X(NVML_ERROR_NOT_FOUND, 6, "Not Found")                                                                  \
    X(NVML_ERROR_INSUFFICIENT_SIZE, 7, "Insufficient Size")                                                  \
    X(NVML_ERROR_DRIVER_NOT_LOADED, 9, "Driver Not Loaded")                                                  \
    X(NVML_ERROR_TIMEOUT, 10, "Timeout")                                                                     \
    X(NVML_ERROR_LIBRARY_NOT_FOUND, 12, "NVML Shared Library Not Found")                                     \
    X(NVML_ERROR_FUNCTION_NOT_FOUND, 13, "Function Not Found")                                               \
    X(NVML_ERROR_GPU_IS_LOST, 15, "GPU is lost")                                                             \
    X(NVML_ERROR_RESET_REQUIRED, 16, "GPU requires reset")                                                   \
    X(NVML_ERROR_OPERATING_SYSTEM, 17, "GPU access blocked by the operating system")                         \
    X(NVML_ERROR_LIB_RM_VERSION_MISMATCH, 18, "Driver/library version mismatch")                             \
    X(NVML_ERROR_IN_USE, 19, "In use by another client")                                                     \
    X(NVML_ERROR_MEMORY, 20, "Insufficient Memory")                                                          \
    X(NVML_ERROR_INSUFFICIENT_RESOURCES, 23, "Insufficient Resources")                                       \
    X(NVML_ERROR_ARGUMENT_VERSION_MISMATCH, 25, "Argument version mismatch")                                 \
    X(NVML_ERROR_UNKNOWN, 999, "Unknown Error")

#define NVML_RESULT_ENUMERATOR(name, value, text) name = value,
enum { NVML_RESULTS(NVML_RESULT_ENUMERATOR) };

typedef int nvmlReturn_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct nvmlEventSet_st *nvmlEventSet_t;
typedef struct nvmlGpuInstance_st *nvmlGpuInstance_t;
typedef struct nvmlComputeInstance_st *nvmlComputeInstance_t;

/* What a versioned struct carries in its first field. */
#define NVML_VERSION_OF(type, version) ((unsigned)(sizeof(type) | (version) << 24))
#define NVML_DEVICE_MEMORY_LIMIT_MAX 0xFFFFFFFFFFFFFFFF

enum { NVML_DEVICE_UUID_V2_BUFFER_SIZE = 96, NVML_DEVICE_NAME_V2_BUFFER_SIZE = 96 };
enum {
    NVML_DEVICE_ARCH_PASCAL = 4,
    NVML_DEVICE_ARCH_VOLTA = 5,
    NVML_DEVICE_ARCH_TURING = 6,
    NVML_DEVICE_ARCH_AMPERE = 7,
    NVML_DEVICE_ARCH_HOPPER = 9
};
enum { NVML_CLOCK_GRAPHICS = 0, NVML_CLOCK_SM = 1, NVML_CLOCK_MEM = 2, NVML_CLOCK_VIDEO = 3 };
enum { NVML_MEMORY_ERROR_TYPE_CORRECTED = 0, NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1 };
enum {
    NVML_TOPOLOGY_INTERNAL = 0,
    NVML_TOPOLOGY_SINGLE = 10,
    NVML_TOPOLOGY_NODE = 40,
    NVML_TOPOLOGY_SYSTEM = 50
};
enum { NVML_NVLINK_DEVICE_TYPE_GPU = 0, NVML_NVLINK_DEVICE_TYPE_SWITCH = 2 };
enum { NVML_DEVICE_MIG_ENABLE = 1, NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED = 0 };
enum { NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV2 = 9, NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE_REV1 = 7 };
enum { NVML_FI_DEV_MEMORY_TEMP = 82 };
enum { NVML_VOLATILE_ECC = 0, NVML_AGGREGATE_ECC = 1 };
enum {
    nvmlEventTypeSingleBitEccError = 1,
    nvmlEventTypeDoubleBitEccError = 2,
    nvmlEventTypePState = 4,
    nvmlEventTypeXidCriticalError = 8,
    nvmlEventTypeClock = 16
};

typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

typedef struct {
    unsigned long long bar1Total, bar1Free, bar1Used;
} nvmlBAR1Memory_t;

typedef struct {
    const char *nameSpace;
    unsigned long long softLimit, hardLimit;
} nvmlSetMemoryLimits_v1_t;

typedef struct {
    const char *nameSpace;
    unsigned long long softLimit, hardLimit, currentUsed;
} nvmlGetMemoryLimits_v1_t;

typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device;
    unsigned pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;

typedef struct {
    unsigned version;
    unsigned domain, bus, device;
    unsigned pciDeviceId, pciSubSystemId;
    unsigned baseClass, subClass;
    char busId[32];
} nvmlPciInfoExt_v1_t;

typedef struct {
    unsigned gpu, memory;
} nvmlUtilization_t;

typedef struct {
    unsigned version;
    int sensorType;
    int temperature;
} nvmlTemperature_v1_t;

typedef struct {
    unsigned pid;
    unsigned long long usedGpuMemory;
} nvmlProcessInfo_v1_t;

/* Filled by the _v2 and _v3 process lists. */
typedef struct {
    unsigned pid;
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlProcessInfo_t;

typedef struct {
    unsigned pid;
    unsigned long long timeStamp;
    unsigned smUtil, memUtil, encUtil, decUtil;
} nvmlProcessUtilizationSample_t;

typedef struct {
    nvmlDevice_t device;
    unsigned long long eventType, eventData;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;

typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    int valueType;
    nvmlReturn_t nvmlReturn;
    unsigned long long value;
} nvmlFieldValue_t;

typedef struct {
    unsigned start, size;
} nvmlGpuInstancePlacement_t;

typedef struct {
    unsigned start, size;
} nvmlComputeInstancePlacement_t;

typedef struct {
    unsigned id, isP2pSupported, sliceCount, instanceCount, multiprocessorCount;
    unsigned copyEngineCount, decoderCount, encoderCount, jpegCount, ofaCount;
    unsigned long long memorySizeMB;
} nvmlGpuInstanceProfileInfo_t;

typedef struct {
    unsigned version;
    unsigned id, isP2pSupported, sliceCount, instanceCount, multiprocessorCount;
    unsigned copyEngineCount, decoderCount, encoderCount, jpegCount, ofaCount;
    unsigned long long memorySizeMB;
    char name[96];
} nvmlGpuInstanceProfileInfo_v2_t;

typedef struct {
    unsigned id, sliceCount, instanceCount, multiprocessorCount;
    unsigned sharedCopyEngineCount, sharedDecoderCount, sharedEncoderCount, sharedJpegCount, sharedOfaCount;
} nvmlComputeInstanceProfileInfo_t;

typedef struct {
    unsigned version;
    unsigned id, sliceCount, instanceCount, multiprocessorCount;
    unsigned sharedCopyEngineCount, sharedDecoderCount, sharedEncoderCount, sharedJpegCount, sharedOfaCount;
    char name[96];
} nvmlComputeInstanceProfileInfo_v2_t;

typedef struct {
    nvmlDevice_t device;
    unsigned id, profileId;
    nvmlGpuInstancePlacement_t placement;
} nvmlGpuInstanceInfo_t;

typedef struct {
    nvmlDevice_t device;
    nvmlGpuInstance_t gpuInstance;
    unsigned id, profileId;
    nvmlComputeInstancePlacement_t placement;
} nvmlComputeInstanceInfo_t;

typedef struct {
    unsigned multiprocessorCount;
    unsigned sharedCopyEngineCount, sharedDecoderCount, sharedEncoderCount, sharedJpegCount, sharedOfaCount;
    unsigned gpuInstanceSliceCount, computeInstanceSliceCount;
    unsigned long long memorySizeMB;
} nvmlDeviceAttributes_t;

#endif
