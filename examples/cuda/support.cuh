// What the CUDA examples share: matrices of small integers, whose products are exact; a reference; and a timer.
#pragma once

#include <cuda_bf16.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

using bf16 = __nv_bfloat16;

inline void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

inline void finish() {
  require(cudaGetLastError());
  require(cudaDeviceSynchronize());
}

// Stops the kernel if one of a header's functions has returned a message.
__device__ inline void require(const char* error) {
  if (!error) return;
  if (threadIdx.x == 0) printf("%s\n", error);
  __trap();
}

template <class T>
__global__ void fill(T* values, long long count, unsigned seed) {
  const long long index = blockIdx.x * 256ll + threadIdx.x;
  const unsigned hash = (index + seed) * 2654435761u;
  if (index < count) values[index] = T(float((hash ^ hash >> 15) * 2246822519u >> 29) - 4);
}

// Device memory with integers from -4 to 3. It lives until the program ends.
template <class T>
T* random_matrix(long long count) {
  static unsigned seed = 0;
  T* values;
  require(cudaMalloc(&values, count * sizeof(T)));
  fill<<<(count + 255) / 256, 256>>>(values, count, seed += 1000003);
  return values;
}

__managed__ int wrong_elements;

__global__ void compare(int m, int n, int k, const bf16* a, const bf16* b, const bf16* d, int ld, int every) {
  const long long index = (blockIdx.x * 256ll + threadIdx.x) * every, row = index / n, column = index % n;
  if (row >= m) return;
  float sum = 0;
  for (int depth = 0; depth < k; depth++) sum += float(a[row * ld + depth]) * float(b[column * ld + depth]);
  if (float(d[row * ld + column]) != float(bf16(sum))) atomicAdd(&wrong_elements, 1);
}

// Exits unless D = A·B, where B is column-major and all three have one leading dimension. A large D is sampled.
inline void check_product(int m, int n, int k, const bf16* a, const bf16* b, const bf16* d, int ld) {
  const int every = 1ll * m * n > 1 << 20 ? 61 : 1;
  compare<<<1ll * m * n / every / 256 + 1, 256>>>(m, n, k, a, b, d, ld, every);
  finish();
  if (wrong_elements == 0) return;
  std::fprintf(stderr, "%dx%dx%d has %d wrong elements\n", m, n, k, wrong_elements);
  std::exit(1);
}

// The time of one call, as the median of five runs of twenty calls.
template <class Call>
float microseconds(Call call) {
  constexpr int runs = 5, calls = 20;
  float milliseconds[runs];
  cudaEvent_t start, end;
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&end));
  for (float& elapsed : milliseconds) {
    require(cudaEventRecord(start));
    for (int index = 0; index < calls; index++) call();
    require(cudaEventRecord(end));
    finish();
    require(cudaEventElapsedTime(&elapsed, start, end));
  }
  std::sort(milliseconds, milliseconds + runs);
  return milliseconds[runs / 2] * 1000 / calls;
}
