// Kernels of your own that call the block function: with a product for each block, and with one for the whole grid.
//   anygemm emit 4096x4096x4096 --target sm_80 --form header -o gemm.cuh
//   nvcc -arch=native -I. examples/cuda/block_function.cu -o block_function
#include "gemm.cuh"
#include "support.cuh"

constexpr int size = 4096, blocks = 8, block_rows = size / blocks;

extern __shared__ __align__(gemm::shared_alignment) unsigned char shared[];

__host__ __device__ int width_of(int block) { return 40 + 56 * block; }

// Each block computes H = X·W and then Y = H·W, at a width of its own. The second product sees the first one's result.
__global__ void __launch_bounds__(gemm::threads, 1) two_layers(const bf16* x, const bf16* w, bf16* h, bf16* y) {
  const long long start = 1ll * blockIdx.x * block_rows * size;
  const int width = width_of(blockIdx.x), rows = width + 1;
  require(gemm::multiply(shared, rows, width, width, x + start, size, w, size, h + start, size));
  require(gemm::multiply(shared, rows, width, width, h + start, size, w, size, y + start, size));
}

// The blocks share the tiles of one product, however many blocks there are.
__global__ void __launch_bounds__(gemm::threads, 1) together(int n, const bf16* a, const bf16* b, bf16* d) {
  if (gemm::multiply(shared, n, n, n, a, n, b, n, d, n, blockIdx.x, gridDim.x)) __trap();
}

int main() {
  bf16 *a = random_matrix<bf16>(size * size), *b = random_matrix<bf16>(size * size);
  bf16 *h = random_matrix<bf16>(size * size), *d = random_matrix<bf16>(size * size);
  require(cudaFuncSetAttribute(two_layers, cudaFuncAttributeMaxDynamicSharedMemorySize, gemm::shared_bytes));
  require(cudaFuncSetAttribute(together, cudaFuncAttributeMaxDynamicSharedMemorySize, gemm::shared_bytes));
  require(gemm::init());

  two_layers<<<blocks, gemm::threads, gemm::shared_bytes>>>(a, b, h, d);
  for (int block = 0; block < blocks; block++) {
    const long long start = 1ll * block * block_rows * size;
    const int width = width_of(block);
    check_product(width + 1, width, width, a + start, b, h + start, size);
    check_product(width + 1, width, width, h + start, b, d + start, size);
  }
  std::printf("the two layers of %d blocks are right\n", blocks);

  const int tiles = gemm::tiles(size, size);
  const float own = microseconds([&] { together<<<tiles, gemm::threads, gemm::shared_bytes>>>(size, a, b, d); });
  check_product(size, size, size, a, b, d, size);
  const float plain = microseconds([&] {
    gemm::kernel<><<<tiles, gemm::threads, gemm::shared_bytes>>>(size, size, size, a, size, b, size, h, size);
  });
  check_product(size, size, size, a, b, h, size);
  std::printf("bf16 %dx%dx%d is right, and takes %.1f us in our kernel, %.1f us in the header's\n", size, size, size,
              own, plain);
}
