"""CUDA's error numbers, names and messages. A test holds them to the installed bindings.

They are written down, and not read from the bindings, because workers may not import CUDA
and because a log is often read on a machine that has none.
"""

from typing import NamedTuple


class Code(NamedTuple):
    number: int
    kind: str
    runtime_name: str  # after "cudaError"
    driver_name: str | None  # after "CUDA_ERROR_"
    message: str  # of cudaGetErrorString, or its beginning


# Fatal to the process: every later CUDA call in it fails too.
STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

# The runtime's numbers before CUDA 10.1, and today's.
OLD_NUMBERS = {
    4: 719, 6: 702, 7: 701, 8: 98, 10: 101, 11: 1, 29: 4, 30: 999, 33: 400, 38: 100, 39: 214,
    48: 209, 59: 710, 71: 801, 72: 714, 73: 715, 74: 716, 75: 717, 76: 718, 77: 700, 78: 218,
}  # fmt: skip

_TABLE = """
1 other InvalidValue INVALID_VALUE invalid argument
2 out-of-memory MemoryAllocation OUT_OF_MEMORY out of memory
3 init InitializationError NOT_INITIALIZED initialization error
4 invalid-context CudartUnloading DEINITIALIZED driver shutting down
9 launch-config InvalidConfiguration - invalid configuration argument
12 other InvalidPitchValue - invalid pitch argument
13 other InvalidSymbol - invalid device symbol
17 other InvalidDevicePointer - invalid device pointer
20 other InvalidChannelDescriptor - invalid channel descriptor
21 other InvalidMemcpyDirection - invalid copy direction for memcpy
34 init StubLibrary STUB_LIBRARY CUDA driver is a stub library
35 init InsufficientDriver - CUDA driver version is insufficient for CUDA runtime version
36 init CallRequiresNewerDriver CALL_REQUIRES_NEWER_DRIVER
    API call is not supported in the installed CUDA driver
46 device-busy DevicesUnavailable DEVICE_UNAVAILABLE
    CUDA-capable device(s) is/are busy or unavailable
49 invalid-context IncompatibleDriverContext - incompatible driver context
52 launch-config MissingConfiguration - __global__ function call is not configured
53 launch-failure PriorLaunchFailure - unspecified launch failure in prior launch
65 launch-config LaunchMaxDepthExceeded - launch would exceed maximum depth of nested launches
69 launch-config LaunchPendingCountExceeded -
    launch failed because launch would exceed cudaLimitDevRuntimePendingLaunchCount
98 no-kernel-image InvalidDeviceFunction - invalid device function
100 init NoDevice NO_DEVICE no CUDA-capable device is detected
101 init InvalidDevice INVALID_DEVICE invalid device ordinal
102 init DeviceNotLicensed DEVICE_NOT_LICENSED device doesn't have valid Grid license
127 init StartupFailure - startup failure in cuda runtime
200 no-kernel-image InvalidKernelImage INVALID_IMAGE device kernel image is invalid
201 invalid-context DeviceUninitialized INVALID_CONTEXT invalid device context
205 other MapBufferObjectFailed MAP_FAILED mapping of buffer object failed
206 other UnmapBufferObjectFailed UNMAP_FAILED unmapping of buffer object failed
207 other ArrayIsMapped ARRAY_IS_MAPPED array is mapped
208 other AlreadyMapped ALREADY_MAPPED resource already mapped
209 no-kernel-image NoKernelImageForDevice NO_BINARY_FOR_GPU
    no kernel image is available for execution on the device
210 other AlreadyAcquired ALREADY_ACQUIRED resource already acquired
211 other NotMapped NOT_MAPPED resource not mapped
212 other NotMappedAsArray NOT_MAPPED_AS_ARRAY resource not mapped as array
213 other NotMappedAsPointer NOT_MAPPED_AS_POINTER resource not mapped as pointer
214 hardware ECCUncorrectable ECC_UNCORRECTABLE uncorrectable ECC error encountered
215 other UnsupportedLimit UNSUPPORTED_LIMIT limit is not supported on this architecture
216 device-busy DeviceAlreadyInUse CONTEXT_ALREADY_IN_USE
    exclusive-thread device already in use by a different thread
217 other PeerAccessUnsupported PEER_ACCESS_UNSUPPORTED
    peer access is not supported between these two devices
218 no-kernel-image InvalidPtx INVALID_PTX a PTX JIT compilation failed
219 other InvalidGraphicsContext INVALID_GRAPHICS_CONTEXT invalid OpenGL or DirectX context
220 hardware NvlinkUncorrectable NVLINK_UNCORRECTABLE
    uncorrectable NVLink error detected during the execution
221 no-kernel-image JitCompilerNotFound JIT_COMPILER_NOT_FOUND PTX JIT compiler library not found
222 no-kernel-image UnsupportedPtxVersion UNSUPPORTED_PTX_VERSION
    the provided PTX was compiled with an unsupported toolchain
223 no-kernel-image JitCompilationDisabled JIT_COMPILATION_DISABLED PTX JIT compilation was disabled
224 other UnsupportedExecAffinity UNSUPPORTED_EXEC_AFFINITY
    the provided execution affinity is not supported
225 other UnsupportedDevSideSync UNSUPPORTED_DEVSIDE_SYNC
    the provided PTX contains unsupported call to cudaDeviceSynchronize
226 hardware Contained CONTAINED Invalid access of peer GPU memory over nvlink or a hardware error
300 no-kernel-image InvalidSource INVALID_SOURCE device kernel image is invalid
302 other SharedObjectSymbolNotFound SHARED_OBJECT_SYMBOL_NOT_FOUND shared object symbol not found
303 other SharedObjectInitFailed SHARED_OBJECT_INIT_FAILED shared object initialization failed
304 other OperatingSystem OPERATING_SYSTEM OS call failed or operation not supported on this OS
400 invalid-context InvalidResourceHandle INVALID_HANDLE invalid resource handle
401 other IllegalState ILLEGAL_STATE the operation cannot be performed in the present state
500 other SymbolNotFound NOT_FOUND named symbol not found
600 other NotReady NOT_READY device not ready
700 illegal-address IllegalAddress ILLEGAL_ADDRESS an illegal memory access was encountered
701 launch-resources LaunchOutOfResources LAUNCH_OUT_OF_RESOURCES
    too many resources requested for launch
702 launch-timeout LaunchTimeout LAUNCH_TIMEOUT the launch timed out and was terminated
703 other LaunchIncompatibleTexturing LAUNCH_INCOMPATIBLE_TEXTURING
    launch uses incompatible texturing mode
704 other PeerAccessAlreadyEnabled PEER_ACCESS_ALREADY_ENABLED peer access is already enabled
705 other PeerAccessNotEnabled PEER_ACCESS_NOT_ENABLED peer access has not been enabled
708 other SetOnActiveProcess PRIMARY_CONTEXT_ACTIVE
    cannot set while device is active in this process
709 invalid-context ContextIsDestroyed CONTEXT_IS_DESTROYED context is destroyed
710 device-assert Assert ASSERT device-side assert triggered
711 other TooManyPeers TOO_MANY_PEERS peer mapping resources exhausted
712 other HostMemoryAlreadyRegistered HOST_MEMORY_ALREADY_REGISTERED
    part or all of the requested memory range is already mapped
713 other HostMemoryNotRegistered HOST_MEMORY_NOT_REGISTERED
    pointer does not correspond to a registered memory region
714 launch-failure HardwareStackError HARDWARE_STACK_ERROR hardware stack error
715 illegal-instruction IllegalInstruction ILLEGAL_INSTRUCTION
    an illegal instruction was encountered
716 misaligned-address MisalignedAddress MISALIGNED_ADDRESS misaligned address
717 illegal-address InvalidAddressSpace INVALID_ADDRESS_SPACE
    operation not supported on global/shared address space
718 illegal-instruction InvalidPc INVALID_PC invalid program counter
719 launch-failure LaunchFailure LAUNCH_FAILED unspecified launch failure
720 launch-config CooperativeLaunchTooLarge COOPERATIVE_LAUNCH_TOO_LARGE
    too many blocks in cooperative launch
721 launch-failure TensorMemoryLeak TENSOR_MEMORY_LEAK tensor memory not completely freed
800 other NotPermitted NOT_PERMITTED operation not permitted
801 other NotSupported NOT_SUPPORTED operation not supported
802 init SystemNotReady SYSTEM_NOT_READY system not yet initialized
803 init SystemDriverMismatch SYSTEM_DRIVER_MISMATCH
    system has unsupported display driver / cuda driver combination
804 init CompatNotSupportedOnDevice COMPAT_NOT_SUPPORTED_ON_DEVICE
    forward compatibility was attempted on non supported HW
805 init MpsConnectionFailed MPS_CONNECTION_FAILED
    MPS client failed to connect to the MPS control daemon or the MPS server
806 other MpsRpcFailure MPS_RPC_FAILURE
    the remote procedural call between the MPS server and the MPS client failed
807 init MpsServerNotReady MPS_SERVER_NOT_READY
    MPS server is not ready to accept new MPS client requests
808 device-busy MpsMaxClientsReached MPS_MAX_CLIENTS_REACHED
    the hardware resources required to create MPS client have been exhausted
809 device-busy MpsMaxConnectionsReached MPS_MAX_CONNECTIONS_REACHED
    the hardware resources required to support device connections have been exhausted
810 other MpsClientTerminated MPS_CLIENT_TERMINATED the MPS client has been terminated by the server
811 other CdpNotSupported CDP_NOT_SUPPORTED
    is using CUDA Dynamic Parallelism, but the current configuration, like MPS, does not support it
812 other CdpVersionMismatch CDP_VERSION_MISMATCH
    unsupported interaction between different versions of CUDA Dynamic Parallelism
900 capture StreamCaptureUnsupported STREAM_CAPTURE_UNSUPPORTED
    operation not permitted when stream is capturing
901 capture StreamCaptureInvalidated STREAM_CAPTURE_INVALIDATED
    operation failed due to a previous error during capture
902 capture StreamCaptureMerge STREAM_CAPTURE_MERGE
    operation would result in a merge of separate capture sequences
903 capture StreamCaptureUnmatched STREAM_CAPTURE_UNMATCHED
    capture was not ended in the same stream as it began
904 capture StreamCaptureUnjoined STREAM_CAPTURE_UNJOINED capturing stream has unjoined work
905 capture StreamCaptureIsolation STREAM_CAPTURE_ISOLATION
    dependency created on uncaptured work in another stream
906 capture StreamCaptureImplicit STREAM_CAPTURE_IMPLICIT
    operation would make the legacy stream depend on a capturing blocking stream
907 capture CapturedEvent CAPTURED_EVENT
    operation not permitted on an event last recorded in a capturing stream
908 capture StreamCaptureWrongThread STREAM_CAPTURE_WRONG_THREAD
    attempt to terminate a thread-local capture sequence from another thread
909 other Timeout TIMEOUT wait operation timed out
910 other GraphExecUpdateFailure GRAPH_EXEC_UPDATE_FAILURE
    the graph update was not performed because it included changes which violated constraints
911 hardware ExternalDevice EXTERNAL_DEVICE
    an async error has occured in external entity outside of CUDA
912 launch-config InvalidClusterSize INVALID_CLUSTER_SIZE
    a kernel launch error has occurred due to cluster misconfiguration
999 other Unknown UNKNOWN unknown error
"""


def _parse(row: str) -> Code:
    number, kind, runtime_name, driver_name, message = row.split(maxsplit=4)
    return Code(int(number), kind, runtime_name, driver_name.strip("-") or None, message)


CODES = {code.number: code for code in map(_parse, _TABLE.replace("\n   ", "").strip().split("\n"))}
