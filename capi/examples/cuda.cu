// A linear layer between a CUDA program's own kernels, on its own stream and memory: first with bf16 weights, and then
// with 4-bit ones in a CUDA graph.
//
//   capi/install ~/.local
//   nvcc capi/examples/cuda.cu $(PKG_CONFIG_PATH=~/.local/lib/pkgconfig pkg-config --cflags --libs anygemm) -o layer
//   LD_LIBRARY_PATH=~/.local/lib ./layer
#include <anygemm.h>
#include <cuda_bf16.h>

#include <cstdio>
#include <cstdlib>

constexpr int M = 24, N = 384, K = 512, THREADS = 128;

static void require(bool holds, const char *problem) {
  if (holds) return;
  std::fprintf(stderr, "error: %s\n", problem);
  std::exit(2);
}

static void check(anygemm_status status) { require(status == ANYGEMM_OK, anygemm_last_error()); }
static void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

template <class T> static T *allocate(size_t count) {
  T *memory;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

// Whole numbers from -8 to 7, which 4 bits hold and whose sums are exact.
__global__ void fill(__nv_bfloat16 *elements, int step) {
  int at = blockIdx.x * THREADS + threadIdx.x;
  elements[at] = (at * step + at / K) % 16 - 8;
}

__global__ void count_wrong(const __nv_bfloat16 *x, const __nv_bfloat16 *w, const __nv_bfloat16 *bias, const float *y,
                            int *wrong) {
  int at = blockIdx.x * THREADS + threadIdx.x, row = at / N, column = at % N;
  float sum = bias[column];
  for (int k = 0; k < K; k++) sum += float(x[row * K + k]) * float(w[column * K + k]);
  if (y[at] != fmaxf(sum, 0)) atomicAdd(wrong, 1);
}

int main() {
  int ordinal, wrong;
  cudaStream_t stream, side;
  check(cudaGetDevice(&ordinal));
  check(cudaStreamCreate(&stream));
  check(cudaStreamCreate(&side));
  anygemm_device *device;
  check(anygemm_device_from_cuda(ordinal, stream, &device));

  auto *x = allocate<__nv_bfloat16>(M * K), *w = allocate<__nv_bfloat16>(N * K), *bias = allocate<__nv_bfloat16>(N);
  auto *y = allocate<float>(M * N);
  auto *count = allocate<int>(1);
  check(cudaMemsetAsync(count, 0, sizeof *count, stream));
  fill<<<M * K / THREADS, THREADS, 0, stream>>>(x, 3);
  fill<<<N * K / THREADS, THREADS, 0, stream>>>(w, 5);
  fill<<<N / THREADS, THREADS, 0, stream>>>(bias, 7);

  anygemm_matrix a = anygemm_row_major(x, ANYGEMM_CUDA, ANYGEMM_BF16, M, K);
  anygemm_matrix dense = anygemm_row_major(w, ANYGEMM_CUDA, ANYGEMM_BF16, N, K), b = anygemm_transposed(dense);
  anygemm_matrix biases = anygemm_row_major(bias, ANYGEMM_CUDA, ANYGEMM_BF16, 1, N);
  anygemm_matrix d = anygemm_row_major(y, ANYGEMM_CUDA, ANYGEMM_F32, M, N);
  anygemm_value values[] = {anygemm_named_matrix("bias", &biases)};
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);
  args.epilogue = "relu(acc + bias)";
  args.values = values;
  args.value_count = 1;
  check(anygemm_gemm(device, &args, nullptr));
  count_wrong<<<M * N / THREADS, THREADS, 0, stream>>>(x, w, bias, y, count);

  anygemm_weights *packed;
  anygemm_prepared *layer;
  check(anygemm_weights_quantise(device, &dense, "int4", &packed));
  b = anygemm_transposed(anygemm_weights_matrix(packed));
  check(anygemm_prepare(device, &args, &layer));
  check(cudaStreamSynchronize(stream));

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  args.cuda_stream = side;
  check(cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal));
  check(cudaMemsetAsync(y, 0xff, M * N * sizeof *y, side));
  check(anygemm_prepared_run(layer, &args, nullptr));
  count_wrong<<<M * N / THREADS, THREADS, 0, side>>>(x, w, bias, y, count);
  check(cudaStreamEndCapture(side, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  check(cudaGraphLaunch(replay, side));
  check(cudaMemcpyAsync(&wrong, count, sizeof wrong, cudaMemcpyDeviceToHost, side));
  check(cudaStreamSynchronize(side));
  std::printf("%s: %d of %d elements are wrong\n", anygemm_device_name(device), wrong, 2 * M * N);

  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  anygemm_prepared_release(layer);
  anygemm_weights_release(packed);
  anygemm_device_release(device);
  return wrong > 0;
}
