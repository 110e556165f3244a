// Multiplies bf16 matrices in USM on SYCL's default device. Events alone order the copies and the product.
//
//   cargo build --release -p anygemm-capi
//   c++ -std=c++17 -Icapi/include -isystem $SYCL_ROOT/include capi/examples/sycl.cpp
//       -Ltarget/release -L$SYCL_ROOT/lib -lanygemm_c -lsycl -lOpenCL -o sycl
//   LD_LIBRARY_PATH=target/release:$SYCL_ROOT/lib ./sycl
#include <anygemm_sycl.hpp>
#include <cstdlib>
#include <iostream>

using bf16 = sycl::ext::oneapi::bfloat16;

constexpr int M = 72, N = 40, K = 64;

// Small integers, whose sums are exact.
static std::vector<bf16> integers(int count) {
  std::vector<bf16> values(count);
  for (bf16 &value : values) value = float(std::rand() % 5 - 2);
  return values;
}

int main() try {
  sycl::queue queue;
  anygemm::queue products(queue);

  std::vector<bf16> x = integers(M * K), w = integers(N * K);
  std::vector<float> y(M * N);
  bf16 *a = sycl::malloc_device<bf16>(x.size(), queue), *b = sycl::malloc_device<bf16>(w.size(), queue);
  float *d = sycl::malloc_device<float>(y.size(), queue);

  std::vector<sycl::event> copies{queue.copy(x.data(), a, x.size()), queue.copy(w.data(), b, w.size())};
  sycl::event product = products.gemm(anygemm::matrix(a, {M, K}), anygemm::matrix(b, {N, K}).t(),
                                      anygemm::matrix(d, {M, N}), 0.5, 0, copies);
  queue.copy(d, y.data(), y.size(), product).wait();
  for (void *memory : std::vector<void *>{a, b, d}) sycl::free(memory, queue);

  int wrong = 0;
  for (int row = 0; row < M; row++) {
    for (int column = 0; column < N; column++) {
      float sum = 0;
      for (int k = 0; k < K; k++) sum += float(x[row * K + k]) * float(w[column * K + k]);
      wrong += y[row * N + column] != 0.5f * sum;
    }
  }
  std::cout << queue.get_device().get_info<sycl::info::device::name>() << " over " << queue.get_backend() << ": "
            << wrong << " of " << y.size() << " elements are wrong\n";
  return wrong > 0;
} catch (const std::exception &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
