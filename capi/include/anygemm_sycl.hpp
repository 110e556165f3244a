// anygemm for SYCL: products of USM matrices on a sycl::queue, over the OpenCL or the Level Zero backend.
// It has no device code, so any C++17 compiler builds it. Link with -lanygemm_c -lsycl -lOpenCL.
#ifndef ANYGEMM_SYCL_HPP
#define ANYGEMM_SYCL_HPP

#include <sycl/sycl.hpp>
// These two need the one above.
#include <sycl/backend/opencl.hpp>
#include <sycl/ext/oneapi/backend/level_zero.hpp>

#include <algorithm>
#include <cctype>
#include <complex>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "anygemm.h"

namespace anygemm {

class error : public std::runtime_error {
 public:
  error(anygemm_status status, const std::string &message) : std::runtime_error(message), status(status) {}
  anygemm_status status;
};

// The elements that C++ lacks: two 8-bit floats, and complex numbers of std::int8_t, std::uint8_t or std::int32_t.
struct e4m3 {
  std::uint8_t bits;
};
struct e5m2 {
  std::uint8_t bits;
};
template <class Part>
struct alignas(2 * sizeof(Part)) complex_int {
  Part real, imag;
};

namespace detail {

inline void check(anygemm_status status) {
  if (status != ANYGEMM_OK) throw error(status, anygemm_last_error());
}

constexpr anygemm_type type_of(const sycl::ext::oneapi::bfloat16 *) { return ANYGEMM_BF16; }
constexpr anygemm_type type_of(const sycl::half *) { return ANYGEMM_F16; }
constexpr anygemm_type type_of(const float *) { return ANYGEMM_F32; }
constexpr anygemm_type type_of(const double *) { return ANYGEMM_F64; }
constexpr anygemm_type type_of(const e4m3 *) { return ANYGEMM_E4M3; }
constexpr anygemm_type type_of(const e5m2 *) { return ANYGEMM_E5M2; }
constexpr anygemm_type type_of(const std::int8_t *) { return ANYGEMM_I8; }
constexpr anygemm_type type_of(const std::uint8_t *) { return ANYGEMM_U8; }
constexpr anygemm_type type_of(const std::int32_t *) { return ANYGEMM_I32; }
constexpr anygemm_type type_of(const std::int64_t *) { return ANYGEMM_I64; }
constexpr anygemm_type type_of(const std::uint32_t *) { return ANYGEMM_U32; }
constexpr anygemm_type type_of(const std::complex<float> *) { return ANYGEMM_C32; }
constexpr anygemm_type type_of(const std::complex<double> *) { return ANYGEMM_C64; }
constexpr anygemm_type type_of(const complex_int<std::int8_t> *) { return ANYGEMM_CI8; }
constexpr anygemm_type type_of(const complex_int<std::uint8_t> *) { return ANYGEMM_CU8; }
constexpr anygemm_type type_of(const complex_int<std::int32_t> *) { return ANYGEMM_CI32; }
constexpr anygemm_type type_of(const complex_int<std::int64_t> *) { return ANYGEMM_CI64; }

// SYCL adds a reference to each OpenCL object that it hands out.
template <class Handle>
using counted = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int(CL_API_CALL *)(Handle)>;

}  // namespace detail

// A matrix, or a batch of them, in USM. T is any type that type_of takes above, and may be const.
template <class T>
class matrix {
 public:
  // The last two axes are rows and columns, and a single axis is one row. Strides count elements; without them the
  // matrix is dense and row-major.
  matrix(T *data, std::initializer_list<std::int64_t> shape, std::initializer_list<std::int64_t> strides = {})
      : described_{data, ANYGEMM_USM, detail::type_of(data), 0, std::int64_t(shape.size()), {}, {}} {
    if (shape.size() < 1 || shape.size() > 4 || (strides.size() != 0 && strides.size() != shape.size())) {
      throw error(ANYGEMM_INVALID, "a matrix has 1 to 4 sizes and as many strides or none, not " +
                                       std::to_string(shape.size()) + " and " + std::to_string(strides.size()));
    }
    std::copy(shape.begin(), shape.end(), described_.shape);
    std::uint64_t dense = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; dense *= std::uint64_t(described_.shape[axis])) {
      described_.strides[axis] = strides.size() == 0 ? std::int64_t(dense) : strides.begin()[axis];
    }
  }

  // The transpose of each matrix.
  matrix t() const {
    if (described_.rank == 1) {
      return matrix(static_cast<T *>(const_cast<void *>(described_.data)), {described_.shape[0], 1},
                    {described_.strides[0], 1});
    }
    matrix transpose = *this;
    anygemm_matrix &described = transpose.described_;
    std::swap(described.shape[described.rank - 2], described.shape[described.rank - 1]);
    std::swap(described.strides[described.rank - 2], described.strides[described.rank - 1]);
    return transpose;
  }

  const anygemm_matrix *get() const { return &described_; }

 private:
  anygemm_matrix described_;
};

// All that a product has beside A, B and D. anygemm.h describes each part. What is stated twice is composed.
class options {
 public:
  // Multiplies the product by alpha.
  options &alpha(std::complex<double> alpha) {
    alpha_ *= alpha;
    return *this;
  }

  // Adds beta times what D holds. D is not read if beta is 0.
  options &accumulate(std::complex<double> beta) {
    beta_ += beta;
    return *this;
  }

  // Adds beta C. C broadcasts to the product's shape, and is not read if beta is 0.
  template <class C>
  options &plus(std::complex<double> beta, const matrix<C> &c) {
    if (beta != 0.0) terms_.emplace_back(beta, *c.get());
    return *this;
  }

  // ANYGEMM_CONJUGATE_A, ANYGEMM_CONJUGATE_B and ANYGEMM_BATCH_INVARIANT, joined by |.
  options &flags(std::uint32_t flags) {
    args_.flags |= flags;
    return *this;
  }

  // ANYGEMM_TF32 or ANYGEMM_TF32X3, for float operands.
  options &precision(std::int32_t precision) {
    if (args_.precision != ANYGEMM_FULL_PRECISION && args_.precision != precision) {
      throw error(ANYGEMM_INVALID, "the options state two precisions: keep one");
    }
    args_.precision = precision;
    return *this;
  }

  // D's formula, such as "gelu(acc + bias)". In a second one, acc is the result of the first.
  options &epilogue(const std::string &formula) {
    epilogue_ = with_acc(formula, epilogue_.value_or("acc"));
    return *this;
  }

  // What a name in the formulas stands for. It replaces an earlier value of that name.
  template <class T>
  options &with(const std::string &name, const matrix<T> &value) {
    values_.insert_or_assign(name, *value.get());
    return *this;
  }
  options &with(const std::string &name, std::complex<double> value) {
    values_.insert_or_assign(name, value);
    return *this;
  }

  // A further result of the same product.
  template <class T>
  options &output(std::string formula, const matrix<T> &to) {
    static_assert(!std::is_const_v<T>, "an output is written, so its elements cannot be const");
    outputs_.emplace_back(std::move(formula), *to.get());
    return *this;
  }

 private:
  friend class queue;

  // `formula` with `acc` in place of each word acc.
  static std::string with_acc(const std::string &formula, const std::string &acc) {
    if (acc == "acc") return formula;
    std::string result, word;
    for (char next : formula + ' ') {
      if (std::isalnum(static_cast<unsigned char>(next)) || next == '_') {
        word += next;
      } else {
        result += (word == "acc" ? '(' + acc + ')' : word) + next;
        word.clear();
      }
    }
    return result;
  }

  // Calls `use` with the arguments, which are valid until it returns.
  template <class Use>
  sycl::event lend(Use use) const {
    anygemm_gemm_args args = args_;
    std::complex<double> beta = beta_;
    auto term = terms_.begin();
    if (beta == 0.0 && term != terms_.end()) {
      beta = term->first;
      args.c = &term++->second;
    }
    // The C arguments have one term, so the others join the formulas.
    auto named = values_;
    std::string acc = "acc";
    for (; term != terms_.end(); ++term) {
      std::string number = std::to_string(term - terms_.begin());
      named.emplace("anygemm_beta" + number, term->first);
      named.emplace("anygemm_c" + number, term->second);
      acc += " + anygemm_beta" + number + " * anygemm_c" + number;
    }
    std::vector<anygemm_value> values;
    for (const auto &[name, value] : named) {
      const auto *number = std::get_if<std::complex<double>>(&value);
      values.push_back(number ? anygemm_value{name.c_str(), nullptr, number->real(), number->imag()}
                              : anygemm_named_matrix(name.c_str(), &std::get<anygemm_matrix>(value)));
    }
    std::deque<std::string> formulas{with_acc(epilogue_.value_or("acc"), acc)};
    std::vector<anygemm_output> outputs;
    for (const auto &[formula, to] : outputs_) {
      outputs.push_back({formulas.emplace_back(with_acc(formula, acc)).c_str(), &to});
    }
    args.alpha = alpha_.real();
    args.alpha_imag = alpha_.imag();
    args.beta = beta.real();
    args.beta_imag = beta.imag();
    args.epilogue = epilogue_ || acc != "acc" ? formulas[0].c_str() : nullptr;
    args.values = values.data();
    args.value_count = values.size();
    args.outputs = outputs.data();
    args.output_count = outputs.size();
    return use(args);
  }

  anygemm_gemm_args args_ = anygemm_gemm_defaults(nullptr, nullptr, nullptr);
  std::complex<double> alpha_ = 1, beta_ = 0;
  std::vector<std::pair<std::complex<double>, anygemm_matrix>> terms_;
  std::optional<std::string> epilogue_;
  std::map<std::string, std::variant<anygemm_matrix, std::complex<double>>> values_;
  std::vector<std::pair<std::string, anygemm_matrix>> outputs_;
};

// Multiplies on one sycl::queue. Keep it for as long as you multiply: it holds the compiled kernels. Threads may share
// it, but over Level Zero no other thread may submit to the sycl::queue during a call. Failures throw anygemm::error.
// A call does not wait for the device, but it does wait for host tasks: the queue's earlier ones, and those that
// the product depends on.
class queue {
 public:
  explicit queue(sycl::queue target) : queue_(std::move(target)), device_(open(queue_), anygemm_device_release) {
    scratch_ = sycl::malloc_device<std::uint32_t>(1, queue_);
    if (!scratch_) throw error(ANYGEMM_OUT_OF_MEMORY, "SYCL cannot allocate 4 bytes of USM: free some first");
  }

  // Waits for the products.
  ~queue() {
    for (call &running : running_) running.end.wait();
    sycl::free(scratch_, queue_);
  }

  // Waits for the products, and throws ANYGEMM_FAULT if a whole number in one did not fit. SYCL's own waits cannot.
  void wait() {
    std::lock_guard<std::mutex> turn(mutex_);
    detail::check(anygemm_device_synchronize(device_.get()));
  }

  // D = alpha A B + beta D, after `dependencies`. D is not read if beta is 0.
  template <class A, class B, class D>
  sycl::event gemm(const matrix<A> &a, const matrix<B> &b, const matrix<D> &d, double alpha = 1, double beta = 0,
                   const std::vector<sycl::event> &dependencies = {}) {
    return gemm(a, b, d, options().alpha(alpha).accumulate(beta), dependencies);
  }

  // D = epilogue(alpha A B + beta C), after `dependencies`.
  template <class A, class B, class D>
  sycl::event gemm(const matrix<A> &a, const matrix<B> &b, const matrix<D> &d, const options &how,
                   const std::vector<sycl::event> &dependencies = {}) {
    static_assert(!std::is_const_v<D>, "D is written, so its elements cannot be const");
    return how.lend([&](anygemm_gemm_args args) {
      args.a = a.get();
      args.b = b.get();
      args.d = d.get();
      return submit(args, dependencies);
    });
  }

 private:
  static constexpr sycl::backend opencl = sycl::backend::opencl;
  static constexpr sycl::backend level_zero = sycl::backend::ext_oneapi_level_zero;

  // Level Zero counts no references, so a product's events are kept until SYCL has seen its end.
  struct call {
    sycl::event start;
    std::unique_ptr<anygemm_event, void (*)(anygemm_event *)> done;
    sycl::event end;
  };

  static anygemm_device *open(const sycl::queue &queue) {
    anygemm_device *device = nullptr;
    if (queue.get_backend() == opencl) {
      detail::counted<cl_command_queue> native(sycl::get_native<opencl>(queue), clReleaseCommandQueue);
      detail::check(anygemm_device_from_opencl(native.get(), &device));
    } else if (queue.get_backend() == level_zero) {
      auto native = sycl::get_native<level_zero>(queue);
      bool immediate = std::holds_alternative<ze_command_list_handle_t>(native);
      detail::check(anygemm_device_from_level_zero(
          sycl::get_native<level_zero>(queue.get_context()), sycl::get_native<level_zero>(queue.get_device()),
          immediate ? ANYGEMM_ZE_IMMEDIATE_LIST : ANYGEMM_ZE_COMMAND_QUEUE,
          std::visit([](auto handle) -> void * { return handle; }, native), &device));
    } else {
      throw error(ANYGEMM_UNSUPPORTED, "the SYCL queue is over neither OpenCL nor Level Zero: choose one that is");
    }
    return device;
  }

  // A command of SYCL's own that follows `events` and all earlier commands, and is sure to have a native event once
  // it has left SYCL's scheduler.
  sycl::event mark(const std::vector<sycl::event> &events) {
    // On an in-order queue, barriers in a row share one event, which the Level Zero adapter then frees too early.
    if (queue_.is_in_order()) return queue_.memset(scratch_, 0, sizeof *scratch_, events);
    // SYCL leaves out a barrier that it finds redundant, except a full one in a command group.
    if (!events.empty()) queue_.ext_oneapi_submit_barrier(events);
    return queue_.submit([](sycl::handler &handler) { handler.ext_oneapi_barrier(); });
  }

  // The product lies between two marks. SYCL thereby knows of the work, and submits what it was keeping for a batch.
  sycl::event submit(anygemm_gemm_args args, const std::vector<sycl::event> &dependencies) {
    std::lock_guard<std::mutex> turn(mutex_);
    while (!running_.empty() && has_ended(running_.front().end)) running_.pop_front();

    sycl::event start = mark(dependencies);
    std::vector<void *> wait;
    std::vector<detail::counted<cl_event>> references;
    if (!start.get_wait_list().empty()) {
      // SYCL holds the mark back behind a host task. It has no native event yet, and asking for one crashes.
      start.wait();
    } else if (queue_.get_backend() == level_zero) {
      wait.push_back(sycl::get_native<level_zero>(start));
    } else {
      for (cl_event event : sycl::get_native<opencl>(start)) {
        references.emplace_back(event, clReleaseEvent);
        wait.push_back(event);
      }
    }
    args.wait = wait.data();
    args.wait_count = wait.size();

    anygemm_event *done = nullptr;
    anygemm_status status = anygemm_gemm(device_.get(), &args, &done);
    call &running = running_.emplace_back(call{start, {done, anygemm_event_release}, start});
    detail::check(status);
    return running.end = mark({adopt(anygemm_event_native(done))});
  }

  sycl::event adopt(void *event) const {
    if (queue_.get_backend() == opencl) {
      return sycl::make_event<opencl>({static_cast<cl_event>(event)}, queue_.get_context());
    }
    auto ownership = sycl::ext::oneapi::level_zero::ownership::keep;
    return sycl::make_event<level_zero>({static_cast<ze_event_handle_t>(event), ownership}, queue_.get_context());
  }

  static bool has_ended(const sycl::event &event) {
    return event.get_info<sycl::info::event::command_execution_status>() == sycl::info::event_command_status::complete;
  }

  // In this order, so that the queue outlives the device and the device its events.
  sycl::queue queue_;
  std::unique_ptr<anygemm_device, void (*)(anygemm_device *)> device_;
  std::uint32_t *scratch_ = nullptr;
  std::mutex mutex_;
  std::deque<call> running_;
};

}  // namespace anygemm

#endif
