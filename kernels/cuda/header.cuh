// ${name}: a GEMM for CUDA kernels to call, written by anygemm for ${target}. Strides count elements.
${matrices}
// plan ${plan}

#if defined(ANYGEMM_HEADER_${name}) && ANYGEMM_HEADER_${name} != ${fingerprint}
#error "two different headers are named ${name}: emit one of them with another name"
#elif !defined(__CUDACC__)
#error "${name} is a CUDA header: compile it with nvcc or NVRTC"
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < ${architecture}
#error "${name} needs ${capability} or later: compile with -arch=${capability}, or emit it for an older target"
#elif !defined(ANYGEMM_HEADER_${name})
#define ANYGEMM_HEADER_${name} ${fingerprint}

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

// Each function that can fail returns null, or else a message of one line. It has then done nothing, unless the message
// is about the data: a bad index, or a whole number that does not fit.
namespace ${name} {

// An alignment is in bytes. It holds for a matrix's address, its strides and the length of its dense axis.
${constants}
[[maybe_unused]] constexpr int shared_alignment = ${shared_alignment};

// How many blocks can share a product.
__host__ __device__ constexpr long long tiles(${counted_parameters}) {
  return ${tiles};
}

// Says what is wrong with these arguments.
[[nodiscard]] __host__ __device__ inline const char* check(${parameters}) {
${checks}
  return nullptr;
}

namespace detail {

__device__ __forceinline__ void multiply_tile(void* shared, unsigned tile, ${parameters});

[[nodiscard]] __device__ __forceinline__ const char* check_on_device(${parameters}) {
${space_checks}
  return check(${arguments});
}

// Runs `work` in the whole block, and gives the message of what that finds wrong in the data.
template <typename Work>
[[nodiscard]] __device__ __forceinline__ const char* watch([[maybe_unused]] void* shared, Work work) {
#if ${checks_data}
  unsigned* word = static_cast<unsigned*>(shared) + ${fault_word};
  if (threadIdx.x == 0) *word = 0;
  __syncthreads();
  work();
  __syncthreads();
  const unsigned fault = *word;
  __syncthreads();
${faults}
#else
  work();
#endif
  return nullptr;
}

}  // namespace detail

// Multiplies the tiles first, first + step, and so on: by default all of them. All threads of the block call it with
// the same arguments. It starts and ends with a barrier, and `shared` is the caller's before and after.
[[nodiscard]] __device__ __forceinline__ const char* multiply(
    void* shared, ${parameters}, unsigned first = 0, unsigned step = 1) {
  unsigned allocated;
  asm("mov.u32 %0, %%total_smem_size;" : "=r"(allocated));
  if (blockDim.x != threads || blockDim.y != 1 || blockDim.z != 1)
    return "${name}: the block must have ${name}::threads threads, all along x";
  if (!__isShared(shared) || __cvta_generic_to_shared(shared) % shared_alignment)
    return "${name}: shared must be in shared memory and aligned to ${name}::shared_alignment";
  if (allocated < shared_bytes) return "${name}: launch the kernel with ${name}::shared_bytes of shared memory";
  if (step == 0) return "${name}: step must be at least 1";
  if (const char* error = detail::check_on_device(${arguments})) return error;
  const unsigned count = tiles(${counted_arguments});
  __syncthreads();
  return detail::watch(shared, [&] {
#pragma unroll 1
    for (unsigned tile = first; tile < count; tile += min(step, count)) {
      detail::multiply_tile(shared, tile, ${arguments});
      __syncthreads();
    }
  });
}

// The kernel that `launch` starts, with a block for each tile. It checks no argument. It has no caller to tell of a
// mistake in the data, so it traps.
template <int = 0>
__global__ void __launch_bounds__(threads, 1) kernel(${parameters}) {
  extern __shared__ __align__(shared_alignment) unsigned char ${name}_shared[];
  void* shared = ${name}_shared;
  if (detail::watch(shared, [&] { detail::multiply_tile(shared, blockIdx.x, ${arguments}); })) __trap();
}

#ifndef __CUDACC_RTC__
// Lets `kernel` have more than 48 KiB of shared memory. Call it once for each device, before any `launch`.
template <int Unused = 0>
inline cudaError_t init() {
  return cudaFuncSetAttribute(kernel<Unused>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
}
#endif

// Queues the product on a stream of the device. One thread calls it.
template <int Unused = 0>
[[nodiscard]] __device__ const char* launch(${parameters}, cudaStream_t stream = 0) {
#ifdef __CUDACC_RDC__
  if (const char* error = detail::check_on_device(${arguments})) return error;
  const unsigned count = tiles(${counted_arguments});
  if (count == 0) return nullptr;
  kernel<Unused><<<count, threads, shared_bytes, stream>>>(${arguments});
  if (cudaGetLastError() == cudaSuccess) return nullptr;
#else
  static_assert(Unused != 0, "${name}::launch needs dynamic parallelism: compile with -rdc=true");
#endif
  return "${name}: the launch failed: call ${name}::init() on the host first, or keep fewer launches pending";
}

__device__ __forceinline__ void detail::multiply_tile(void* shared, unsigned tile, ${parameters}) {
#ifdef __CUDA_ARCH__
  asm volatile(
${body}
      :
      : "r"(static_cast<unsigned>(__cvta_generic_to_shared(shared))), ${operands}
      : "memory");
#endif
}

}  // namespace ${name}

#endif
