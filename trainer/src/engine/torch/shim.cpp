// The parts of libtorch and the CUDA runtime that tch does not bind. `shim.rs` declares the same functions.
//
// Each function returns null, or an error message that is valid until the next call on the same thread.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/from_blob.h>

#ifdef LOCKSTEP_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
namespace allocator = c10::cuda::CUDACachingAllocator;

// Its header would need those of cuBLAS, cuSPARSE and cuSOLVER.
namespace at::cuda {
size_t getChosenWorkspaceSize();
}

// cuDNN convolutions catch c10::OutOfMemoryError and take another algorithm, so results would depend on other runs'
// memory. The allocator calls its observers just before it throws that, and an error of another type is not caught.
static void initialize_cuda() {
  static std::once_flag once;
  std::call_once(once, [] {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    allocator::attachOutOfMemoryObserver([](auto...) { throw std::runtime_error("CUDA out of memory"); });
  });
}

// Since libtorch 2.13 the allocator must be told of a capture, so that it calls no cudaFree during one.
template <typename Allocator>
static void mark_capture(Allocator* instance, c10::DeviceIndex device, bool is_active) {
  if constexpr (requires { instance->markCaptureBegin(device); }) {
    is_active ? instance->markCaptureBegin(device) : instance->markCaptureEnd(device);
  }
}

#define CUDA_BODY(...) return catch_errors([&] { __VA_ARGS__ })
#else
#define CUDA_BODY(...) return "trainer-torch was built against a libtorch without CUDA"
#endif

template <typename Body>
static const char* catch_errors(Body body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

extern "C" {

const char* lockstep_enable_determinism() {
  return catch_errors([] {
    auto& context = at::globalContext();
    context.setDeterministicAlgorithms(true, /*warn_only=*/false);
    // The engine writes every buffer before reading it, and a fill would cost one kernel per allocation.
    context.setDeterministicFillUninitializedMemory(false);
    context.setDeterministicCuDNN(true);
    context.setBenchmarkCuDNN(false);
    context.setAllowTF32CuDNN(false);
    context.setAllowTF32CuBLAS(false);
  });
}

// tch's binding of this function passes `use_gelu` as `beta`, which drops the bias.
const char* lockstep_addmm_relu(at::Tensor* output, const at::Tensor* bias, const at::Tensor* left,
                                const at::Tensor* right) {
  return catch_errors([&] { at::_addmm_activation_out(*output, *bias, *left, *right); });
}

// `mask` selects the gradients of the input, the weight and the bias. The others are returned undefined.
const char* lockstep_convolution_backward(const at::Tensor* output_gradient, const at::Tensor* input,
                                          const at::Tensor* weight, int64_t stride, const bool* mask,
                                          at::Tensor** gradients) {
  return catch_errors([&] {
    auto [input_gradient, weight_gradient, bias_gradient] = at::convolution_backward(
        *output_gradient, *input, *weight, at::IntArrayRef{weight->size(0)}, {stride, stride}, {0, 0}, {1, 1},
        /*transposed=*/false, {0, 0}, /*groups=*/1, {mask[0], mask[1], mask[2]});
    gradients[0] = new at::Tensor(input_gradient);
    gradients[1] = new at::Tensor(weight_gradient);
    gradients[2] = new at::Tensor(bias_gradient);
  });
}

const char* lockstep_describe_device(int device, char* name, size_t name_capacity, int* cuda_version,
                                     int* cudnn_version, size_t* cublas_workspace_bytes) {
  CUDA_BODY(
    cudaDeviceProp properties;
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
    std::snprintf(name, name_capacity, "%s", properties.name);
    C10_CUDA_CHECK(cudaRuntimeGetVersion(cuda_version));
    *cudnn_version = at::detail::getCUDAHooks().versionCuDNN();
    c10::cuda::CUDAGuard guard(device);
    *cublas_workspace_bytes = at::cuda::getChosenWorkspaceSize();
  );
}

// Returns the allocator's unused blocks to the driver first, so that they count as free.
const char* lockstep_measure_free_memory(int device, size_t* free_bytes) {
  CUDA_BODY(
    initialize_cuda();
    c10::cuda::CUDAGuard guard(device);
    allocator::emptyCache();
    size_t total_bytes;
    C10_CUDA_CHECK(cudaMemGetInfo(free_bytes, &total_bytes));
  );
}

// libtorch's own pool has 32 streams, and two runs that shared one could not capture.
const char* lockstep_create_stream(int device, void** stream) {
  CUDA_BODY(
    initialize_cuda();
    c10::cuda::CUDAGuard guard(device);
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(reinterpret_cast<cudaStream_t*>(stream), cudaStreamNonBlocking));
  );
}

const char* lockstep_set_stream(int device, void* stream) {
  CUDA_BODY(
    c10::cuda::set_device(device);
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream), device));
  );
}

const char* lockstep_synchronize_stream(void* stream) {
  CUDA_BODY(C10_CUDA_CHECK(cudaStreamSynchronize(static_cast<cudaStream_t>(stream))););
}

// With unified addressing, pinned memory has one address on the host and the device, so it can be a CUDA tensor.
const char* lockstep_allocate_pinned(int device, int64_t byte_count, at::Tensor** tensor) {
  CUDA_BODY(
    void* address;
    C10_CUDA_CHECK(cudaHostAlloc(&address, byte_count, cudaHostAllocMapped));
    auto options = at::TensorOptions().dtype(at::kByte).device(at::kCUDA, device);
    *tensor = new at::Tensor(at::from_blob(address, {byte_count}, [](void* data) { cudaFreeHost(data); }, options));
  );
}

// `pool` is a memory pool ID: zero to create a pool, which is then written back. Each call adds a reference to it.
//
// at::cuda::CUDAGraph is not used: it registers with the global random generator, which all runs would share.
const char* lockstep_begin_pool(int device, void* stream, uint64_t* pool) {
  CUDA_BODY(
    if (*pool == 0) *pool = at::cuda::graph_pool_handle().second;
    allocator::beginAllocateToPool(device, {0, *pool}, [stream](cudaStream_t other) { return other == stream; });
    mark_capture(allocator::get(), device, true);
  );
}

const char* lockstep_end_pool(int device, uint64_t pool) {
  CUDA_BODY(
    mark_capture(allocator::get(), device, false);
    allocator::endAllocateToPool(device, {0, pool});
  );
}

const char* lockstep_release_pool(int device, uint64_t pool) {
  CUDA_BODY(allocator::releasePool(device, {0, pool}););
}

// Thread-local mode lets other runs allocate and synchronise during the capture.
const char* lockstep_begin_capture(void* stream) {
  CUDA_BODY(
    C10_CUDA_CHECK(cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeThreadLocal));
  );
}

// Ends the capture even if it was invalidated, and then returns the error.
const char* lockstep_end_capture(void* stream, void** executable) {
  CUDA_BODY(
    cudaGraph_t graph;
    C10_CUDA_CHECK(cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &graph));
    auto status = cudaGraphInstantiateWithFlags(reinterpret_cast<cudaGraphExec_t*>(executable), graph, 0);
    cudaGraphDestroy(graph);
    C10_CUDA_CHECK(status);
  );
}

const char* lockstep_launch_graph(void* executable, void* stream) {
  CUDA_BODY(
    C10_CUDA_CHECK(cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable), static_cast<cudaStream_t>(stream)));
  );
}

const char* lockstep_destroy_graph(void* executable) {
  CUDA_BODY(C10_CUDA_CHECK(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(executable))););
}
}
