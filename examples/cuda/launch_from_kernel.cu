// A parent kernel chooses sizes from data on the device, and launches a GEMM for each.
//   anygemm emit 4096x4096x4096 --target sm_80 --form header -o gemm.cuh
//   nvcc -arch=native -rdc=true -I. examples/cuda/launch_from_kernel.cu -o launch_from_kernel
#include "gemm.cuh"
#include "support.cuh"

constexpr int size = 4096, groups = 4, group_rows = size / groups;

__managed__ int3 chosen[groups];

// Each thread has a group of rows, and takes its M, N and K from the first of them.
__global__ void parent(const bf16* a, const bf16* b, bf16* d) {
  const long long start = 1ll * threadIdx.x * group_rows * size;
  const auto digit = [&](int index) { return int(float(a[start + index])) + 4; };
  const int m = 1 + 131 * digit(0), n = 8 + 104 * digit(1), k = 8 + 72 * digit(2);
  chosen[threadIdx.x] = make_int3(m, n, k);
  require(gemm::launch(m, n, k, a + start, size, b, size, d + start, size, cudaStreamFireAndForget));
}

__global__ void launch_whole(const bf16* a, const bf16* b, bf16* d) {
  require(gemm::launch(size, size, size, a, size, b, size, d, size, cudaStreamFireAndForget));
}

int main() {
  bf16 *a = random_matrix<bf16>(size * size), *b = random_matrix<bf16>(size * size);
  bf16* d = random_matrix<bf16>(size * size);
  require(gemm::init());

  parent<<<1, groups>>>(a, b, d);
  finish();
  for (int group = 0; group < groups; group++) {
    const auto [m, n, k] = chosen[group];
    const long long start = 1ll * group * group_rows * size;
    check_product(m, n, k, a + start, b, d + start, size);
    std::printf("%dx%dx%d is right\n", m, n, k);
  }

  const float time = microseconds([&] { launch_whole<<<1, 1>>>(a, b, d); });
  check_product(size, size, size, a, b, d, size);
  std::printf("bf16 %dx%dx%d is right, and takes %.1f us launched from a kernel\n", size, size, size, time);
}
