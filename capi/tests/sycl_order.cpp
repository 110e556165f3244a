// A product keeps its place among SYCL's own commands, host tasks among them, on both kinds of queue.
// Each element type and option reaches the library.
// With the argument "blind" the device runs nothing, so the calls must only be accepted.
#include <anygemm_sycl.hpp>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "expect.h"

static void check(sycl::queue queue, bool blind) {
  constexpr int SIZE = 16, COUNT = SIZE * SIZE;
  float *memory = sycl::malloc_host<float>(4 * COUNT, queue);
  float *a = memory, *b = a + COUNT, *d = b + COUNT, *source = d + COUNT;
  auto all = [&](float value) { return blind || std::count(d, d + COUNT, value) == COUNT; };
  auto late_fill = [&](float *to, float value) {
    return queue.submit([&](sycl::handler &handler) {
      handler.host_task([=] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        std::fill_n(to, COUNT, value);
      });
    });
  };
  std::fill_n(memory, 4 * COUNT, 1.0f);
  anygemm::matrix<const float> left(a, {SIZE, SIZE}), right(b, {SIZE, SIZE});
  anygemm::matrix out(d, {SIZE, SIZE});
  {
    anygemm::queue products(queue);
    products.gemm(left, right, out, 2, 0, {sycl::event()}).wait();
    EXPECT(all(2 * SIZE));

    // After a host task, and after a copy that waits for one.
    products.gemm(left, right, out, 2, 0, {late_fill(a, 2)}).wait();
    EXPECT(all(4 * SIZE));
    products.gemm(left, right, out, 2, 0, {queue.copy(source, a, COUNT, late_fill(source, 3))}).wait();
    EXPECT(all(6 * SIZE));
    if (queue.is_in_order()) {
      late_fill(a, 4);
      products.gemm(left, right, out, 2);
      queue.wait();
      EXPECT(all(8 * SIZE));
    }

    // The host does not wait for a dependency that has a native event; if it did, this would never end.
    if (queue.get_backend() == sycl::backend::opencl) {
      cl_context context = sycl::get_native<sycl::backend::opencl>(queue.get_context());
      cl_event gate = clCreateUserEvent(context, nullptr);
      sycl::event held = sycl::make_event<sycl::backend::opencl>({gate}, queue.get_context());
      sycl::event product = products.gemm(left, right, out, 2, 0, {queue.copy(source, a, COUNT, held)});
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      std::fill_n(source, COUNT, 5.0f);
      clSetUserEventStatus(gate, CL_COMPLETE);
      product.wait();
      EXPECT(all(10 * SIZE));
      clReleaseEvent(gate);
      clReleaseContext(context);
    }

    // A chain that only its events hold together, and a host task at its end.
    std::fill_n(a, COUNT, 1.0f);
    sycl::event last = queue.memset(d, 0, COUNT * sizeof(float));
    for (int step = 0; step < 100; step++) last = products.gemm(left, right, out, 2, 1, {last});
    std::atomic<bool> seen{false};
    auto look = [&](sycl::handler &handler) {
      handler.depends_on(last);
      handler.host_task([&] { seen = all(200 * SIZE); });
    };
    queue.submit(look).wait();
    EXPECT(seen);

    // An empty D still stands for its dependencies.
    anygemm::matrix<float> empty(nullptr, {0, SIZE});
    products.gemm(empty, right, empty, 1, 0, {late_fill(d, 5)}).wait();
    EXPECT(std::count(d, d + COUNT, 5.0f) == COUNT);

    try {
      std::vector<float> ordinary(COUNT);
      products.gemm(anygemm::matrix(ordinary.data(), {SIZE, SIZE}), right, out);
      EXPECT(!"ordinary memory is refused");
    } catch (const anygemm::error &error) {
      EXPECT(error.status == ANYGEMM_INVALID && std::strstr(error.what(), "not unified shared"));
    }
    products.gemm(left, right, out, 2);
  }
  // The destructor has waited.
  EXPECT(all(2 * SIZE));
  sycl::free(memory, queue);
}

template <class T>
static bool is(anygemm_type type, std::size_t bytes) {
  return anygemm::matrix<const T>(nullptr, {0}).get()->type == type && sizeof(T) == bytes;
}

static void types_and_options(sycl::queue queue) {
  using anygemm::complex_int;
  using number = std::complex<float>;
  EXPECT(is<sycl::half>(ANYGEMM_F16, 2) && is<double>(ANYGEMM_F64, 8) && is<std::complex<double>>(ANYGEMM_C64, 16));
  EXPECT(is<anygemm::e4m3>(ANYGEMM_E4M3, 1) && is<anygemm::e5m2>(ANYGEMM_E5M2, 1));
  EXPECT(is<std::int8_t>(ANYGEMM_I8, 1) && is<std::uint8_t>(ANYGEMM_U8, 1));
  EXPECT(is<std::int32_t>(ANYGEMM_I32, 4) && is<std::uint32_t>(ANYGEMM_U32, 4));
  EXPECT(is<complex_int<std::int8_t>>(ANYGEMM_CI8, 2) && is<complex_int<std::uint8_t>>(ANYGEMM_CU8, 2));
  EXPECT(is<complex_int<std::int32_t>>(ANYGEMM_CI32, 8) && is<std::int64_t>(ANYGEMM_I64, 8));

  number *memory = sycl::malloc_host<number>(5, queue);
  std::copy_n(std::vector<number>{{1, 2}, {0, 3}, {5, 1}, 0, 0}.data(), 5, memory);
  anygemm::matrix row(memory, {2}), c(memory + 2, {1}), d(memory + 3, {1}), twin(memory + 4, {1});
  anygemm::options how;
  how.alpha({0, 1}).plus(2, c).flags(ANYGEMM_CONJUGATE_B).epilogue("acc * s").output("conj(acc) + v", twin);
  how.with("s", 7).with("s", {1, 1}).with("v", c);
  anygemm::queue products(queue);
  products.gemm(row, row.t(), d, how).wait();
  EXPECT(memory[3] == number(-6, 26) && memory[4] == number(15, -15));
  anygemm::options twice;
  twice.alpha(2).alpha(3).flags(ANYGEMM_CONJUGATE_B).flags(0).plus(1, c).accumulate(1).plus(2, c);
  products.gemm(row, row.t(), d, twice.epilogue("acc - 1").epilogue("2 * acc"));
  products.wait();
  EXPECT(memory[3] == 2.0f * number(6 * 14 - 6 + 15 - 1, 26 + 3));
  try {
    products.gemm(row, row.t(), d, how.precision(ANYGEMM_TF32));
    EXPECT(!"tf32 is refused for complex operands");
  } catch (const anygemm::error &error) {
    EXPECT(std::strstr(error.what(), "c32"));
  }
  sycl::free(memory, queue);
}

int main(int argc, char **) {
  sycl::queue unordered, ordered{sycl::property::queue::in_order()};
  check(unordered, argc > 1);
  check(ordered, argc > 1);
  if (argc == 1) types_and_options(ordered);
  if (ordered.get_backend() == sycl::backend::ext_oneapi_level_zero) {
    auto native = sycl::get_native<sycl::backend::ext_oneapi_level_zero>(ordered);
    std::puts(std::holds_alternative<ze_command_list_handle_t>(native) ? "immediate list" : "command queue");
  }
  return failures > 0;
}
