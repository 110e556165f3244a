/* The C ABI on host memory: what it computes, and how it refuses. It prints nothing unless a check fails. */
#include <math.h>

#include "expect.h"

/* Changes one thing in a valid D = A B, which must then be refused and leave D alone. */
#define REFUSES(change, status, text)                                       \
  do {                                                                      \
    anygemm_matrix a = square(x), b = square(x), d = square(y);             \
    anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);             \
    y[0] = 9;                                                               \
    change;                                                                 \
    FAILS(anygemm_gemm(cpu, &args, NULL), status, text);                    \
    EXPECT(y[0] == 9);                                                      \
  } while (0)

static float x[8] = {1, 2, 3, 4}, y[8];

static anygemm_matrix square(const float *data) { return anygemm_row_major(data, ANYGEMM_HOST, ANYGEMM_F32, 2, 2); }

static int holds(const float *data, float first, float second, float third, float fourth) {
  return data[0] == first && data[1] == second && data[2] == third && data[3] == fourth;
}

static void products(anygemm_device *cpu) {
  anygemm_matrix a = square(x), d = square(y), c = square(y);
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &a, &d);
  y[0] = NAN;
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(y, 7, 10, 15, 22));

  /* C as NULL and as a copy of D's description both mean D. */
  args.beta = 1;
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(y, 14, 20, 30, 44));
  args.c = &c;
  args.alpha = -1;
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(y, 7, 10, 15, 22));

  /* D right behind A, in the same array. */
  d = square(x);
  d.offset = 4;
  args = anygemm_gemm_defaults(&a, &a, &d);
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(x + 4, 7, 10, 15, 22));

  /* The bits of 2 in bf16 and in f16, repeated by strides of 0, and of 8 in each. */
  const anygemm_type types[] = {ANYGEMM_BF16, ANYGEMM_F16};
  const uint16_t two = 0x4000, eights[] = {0x4100, 0x4800};
  for (int i = 0; i < 2; i++) {
    uint16_t out[4] = {0};
    anygemm_matrix twos = {&two, ANYGEMM_HOST, types[i], .rank = 2, .shape = {2, 2}};
    d = anygemm_row_major(out, ANYGEMM_HOST, types[i], 2, 2);
    args = anygemm_gemm_defaults(&twos, &twos, &d);
    EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && out[3] == eights[i]);
  }

  /* K = 0 needs no memory. */
  anygemm_matrix tall = anygemm_row_major(NULL, ANYGEMM_HOST, ANYGEMM_F32, 2, 0);
  anygemm_matrix wide = anygemm_row_major(NULL, ANYGEMM_HOST, ANYGEMM_F32, 0, 2);
  d = square(y);
  args = anygemm_gemm_defaults(&tall, &wide, &d);
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(y, 0, 0, 0, 0));

  /* The arguments of the first header, after which its programs have anything. */
  args = anygemm_gemm_defaults(&a, &a, &d);
  args.size = offsetof(anygemm_gemm_args, a_rows);
  memset(&args.a_rows, 0xff, sizeof args - args.size);
  EXPECT(anygemm_gemm(cpu, &args, NULL) == ANYGEMM_OK && holds(y, 7, 10, 15, 22));
  y[0] = 0;

  /* The arguments of a later header. */
  struct {
    anygemm_gemm_args known;
    const char *later;
  } longer = {anygemm_gemm_defaults(&a, &a, &d), NULL};
  longer.known.size = sizeof longer;
  EXPECT(anygemm_gemm(cpu, &longer.known, NULL) == ANYGEMM_OK && holds(y, 7, 10, 15, 22));
  longer.later = "set";
  FAILS(anygemm_gemm(cpu, &longer.known, NULL), ANYGEMM_UNSUPPORTED, "ABI version 2");
}

static void refusals(anygemm_device *cpu) {
  void *no_event = NULL;
  REFUSES(args.size = 0, ANYGEMM_INVALID, "anygemm_gemm_defaults");
  REFUSES(args.size = SIZE_MAX, ANYGEMM_INVALID, "anygemm_gemm_defaults");
  REFUSES(args.b = NULL, ANYGEMM_INVALID, "B is null");
  REFUSES(a.data = NULL, ANYGEMM_INVALID, "A: the pointer to a 2×2 matrix is null");
  REFUSES(a.data = (char *)x + 1, ANYGEMM_INVALID, "aligned to 4 bytes");
  REFUSES(a.type = 0, ANYGEMM_INVALID, "no type 0");
  REFUSES(d.memory = 8, ANYGEMM_INVALID, "D: there is no memory 8");
  REFUSES(a.rank = 5, ANYGEMM_INVALID, "rank is 5");
  REFUSES(a.shape[0] = -2, ANYGEMM_INVALID, "size -2");
  REFUSES(a.offset = -1, ANYGEMM_INVALID, "offset -1");
  REFUSES(a.strides[1] = -1, ANYGEMM_INVALID, "negative stride");
  REFUSES(a.offset = INT64_MAX, ANYGEMM_INVALID, "past the end of all memory");
  REFUSES(d.strides[0] = 1, ANYGEMM_INVALID, "overlaps itself");
  REFUSES(b.shape[0] = 1, ANYGEMM_INVALID, "did you mean b.t()");
  REFUSES(b.data = y + 3, ANYGEMM_INVALID, "D overlaps B");
  REFUSES(anygemm_matrix c = square(y + 1); args.c = &c; args.beta = 1, ANYGEMM_INVALID, "D overlaps C");
  REFUSES(a.type = ANYGEMM_F16, ANYGEMM_UNSUPPORTED, "f16");
  REFUSES(a.memory = ANYGEMM_USM, ANYGEMM_UNSUPPORTED, "unified shared memory");
  REFUSES(a.memory = ANYGEMM_CL_MEM, ANYGEMM_UNSUPPORTED, "cl_mem");
  REFUSES(a.memory = ANYGEMM_CUDA, ANYGEMM_UNSUPPORTED, "CUDA");
  REFUSES(args.cuda_stream = x, ANYGEMM_UNSUPPORTED, "CUDA");
  REFUSES(a = anygemm_weights_matrix(NULL), ANYGEMM_INVALID, "A: the anygemm_weights is null");
  REFUSES(d = anygemm_weights_matrix(NULL), ANYGEMM_INVALID, "only A or B");
  REFUSES(args.a_rows = &b, ANYGEMM_INVALID, "a_rows is f32");
  REFUSES(args.flags = ANYGEMM_GROUP_ENDS, ANYGEMM_INVALID, "args.groups is null");
  REFUSES(args.flags = 0x1009, ANYGEMM_UNSUPPORTED, "flags 0x1000");
  REFUSES(args.flags = ANYGEMM_BATCH_INVARIANT, ANYGEMM_UNSUPPORTED, "invariant");
  REFUSES(args.precision = 4, ANYGEMM_INVALID, "no precision 4");
  REFUSES(args.flags = ANYGEMM_LOWER | ANYGEMM_UPPER, ANYGEMM_INVALID, "both the lower and the upper");
  REFUSES(a.type = b.type = ANYGEMM_F16; args.precision = ANYGEMM_TF32, ANYGEMM_INVALID, "f16");
  REFUSES(a.type = b.type = ANYGEMM_I32, ANYGEMM_UNSUPPORTED, "i32");
  REFUSES(a.type = ANYGEMM_CI4 + 1, ANYGEMM_INVALID, "no type 19");
  REFUSES(args.alpha_imag = 1, ANYGEMM_INVALID, "complex");
  REFUSES(args.wait_count = 1, ANYGEMM_INVALID, "wait: ");
  REFUSES(args.wait = &no_event; args.wait_count = 1, ANYGEMM_UNSUPPORTED, "no events");

  anygemm_matrix a = square(x), d = square(y);
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &a, &d);
  anygemm_event *done = (anygemm_event *)x;
  FAILS(anygemm_gemm(cpu, &args, &done), ANYGEMM_UNSUPPORTED, "no events");
  EXPECT(done == NULL && y[0] == 9);
  FAILS(anygemm_gemm(NULL, &args, NULL), ANYGEMM_INVALID, "device is null");
  FAILS(anygemm_gemm(cpu, NULL, NULL), ANYGEMM_INVALID, "args is null");
}

/* The same, with the epilogue acc + v and a further output, sum(acc). */
#define REFUSES_FUSED(change, text)                                                                              \
  REFUSES(anygemm_matrix v = square(x); anygemm_matrix sum = square(y + 4); sum.shape[0] = sum.shape[1] = 1;     \
          anygemm_value values[2]; values[0] = values[1] = anygemm_named_matrix("v", &v);                        \
          anygemm_output more; more.formula = "sum(acc)"; more.matrix = &sum; args.epilogue = "acc + v";         \
          args.values = values; args.outputs = &more; args.value_count = args.output_count = 1; change,          \
          ANYGEMM_INVALID, text)

static void epilogue_refusals(anygemm_device *cpu) {
  REFUSES_FUSED(args.epilogue = "gleu(acc + v)", "did you mean gelu?");
  REFUSES_FUSED(args.epilogue = "acc + \xff", "ASCII");
  REFUSES_FUSED(args.epilogue = NULL, "values has v, but no formula uses it");
  REFUSES_FUSED(args.value_count = 0, "v has no value");
  REFUSES_FUSED(args.value_count = 2, "v twice");
  REFUSES_FUSED(args.values = NULL, "values: ");
  REFUSES_FUSED(values[0].name = NULL, "values[0].name is null");
  REFUSES_FUSED(values[0].name = "acc", "already has a meaning");
  REFUSES_FUSED(v.shape[1] = 3, "v is 2×3 but the product is 2×2");
  REFUSES_FUSED(v.data = NULL, "v: the pointer");
  REFUSES_FUSED(v = d, "D overlaps v");
  REFUSES_FUSED(args.outputs = NULL, "outputs: ");
  REFUSES_FUSED(more.formula = NULL, "outputs[0]: the formula is null");
  REFUSES_FUSED(more.formula = "sum(acc", "outputs[0]: column 4");
  REFUSES_FUSED(more.matrix = NULL, "outputs[0] is null");
  REFUSES_FUSED(sum.data = y + 3, "outputs[0] overlaps D");
  REFUSES_FUSED(sum.data = x, "outputs[0] overlaps A");
  REFUSES_FUSED(sum.shape[1] = 2, "1×2");
}

static void buffers(anygemm_device *cpu) {
  anygemm_buffer *buffer;
  FAILS(anygemm_buffer_create(NULL, ANYGEMM_F32, 4, &buffer), ANYGEMM_INVALID, "null");
  FAILS(anygemm_buffer_create(cpu, ANYGEMM_F32, SIZE_MAX, &buffer), ANYGEMM_OUT_OF_MEMORY, "cannot allocate");
  EXPECT(anygemm_buffer_create(cpu, ANYGEMM_F32, 4, &buffer) == ANYGEMM_OK);
  FAILS(anygemm_buffer_write(buffer, x, 3), ANYGEMM_INVALID, "takes 4 elements");
  FAILS(anygemm_buffer_write(buffer, NULL, 4), ANYGEMM_INVALID, "null");
  FAILS(anygemm_buffer_write(NULL, x, 4), ANYGEMM_INVALID, "null");
  FAILS(anygemm_buffer_read(buffer, y, 5), ANYGEMM_INVALID, "has 4");
  FAILS(anygemm_buffer_read(buffer, NULL, 4), ANYGEMM_INVALID, "null");
  FAILS(anygemm_buffer_read(NULL, y, 4), ANYGEMM_INVALID, "null");

  anygemm_matrix whole = anygemm_row_major(buffer, ANYGEMM_BUFFER, ANYGEMM_F32, 2, 2);
  REFUSES(a = whole; a.offset = 1, ANYGEMM_INVALID, "out of bounds");
  REFUSES(a = whole; a.type = b.type = ANYGEMM_BF16, ANYGEMM_INVALID, "holds f32, not bf16");
  REFUSES(a = whole; a.data = NULL, ANYGEMM_INVALID, "buffer is null");
  REFUSES(a = d = whole, ANYGEMM_INVALID, "D overlaps A");
  anygemm_buffer_release(buffer);
}

int main(void) {
  EXPECT(anygemm_abi_version() == ANYGEMM_ABI_VERSION && !*anygemm_last_error());
  anygemm_device *cpu = (anygemm_device *)x;
  FAILS(anygemm_device_open("\xff", &cpu), ANYGEMM_INVALID, "no device");
  EXPECT(cpu == NULL);
  FAILS(anygemm_device_open("cpu", NULL), ANYGEMM_INVALID, "no place");
  FAILS(anygemm_device_open("level-zero:99", &cpu), ANYGEMM_NO_DRIVER, "");
  FAILS(anygemm_device_from_opencl(NULL, &cpu), ANYGEMM_INVALID, "queue is null");
  FAILS(anygemm_device_from_level_zero(NULL, x, ANYGEMM_ZE_COMMAND_QUEUE, x, &cpu), ANYGEMM_INVALID, "context is null");
  FAILS(anygemm_device_from_level_zero(x, x, 0, x, &cpu), ANYGEMM_INVALID, "kind of queue 0");
  FAILS(anygemm_device_synchronize(NULL), ANYGEMM_INVALID, "device is null");
  FAILS(anygemm_event_wait(NULL), ANYGEMM_INVALID, "event is null");
  EXPECT(!*anygemm_device_name(NULL) && !anygemm_event_native(NULL));
  anygemm_device_release(NULL);
  anygemm_buffer_release(NULL);
  anygemm_event_release(NULL);

  EXPECT(anygemm_device_open("cpu", &cpu) == ANYGEMM_OK && anygemm_device_synchronize(cpu) == ANYGEMM_OK);
  products(cpu);
  refusals(cpu);
  epilogue_refusals(cpu);
  buffers(cpu);
  anygemm_device_release(cpu);
  return failures > 0;
}
