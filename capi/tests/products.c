/* Every pair of types, batches, epilogues, indices and weights, in buffers of the device that is named. It prints
 * nothing unless a check fails. With a second argument it runs the epilogues alone, for a device whose compiler is
 * slow. */
#include "expect.h"

static anygemm_device *device;
static anygemm_buffer *buffers[64];
static int buffer_count = 0;

/* A dense batch of matrices with these elements, or with zeros. */
static anygemm_matrix batch(anygemm_type type, const void *elements, int count, int rows, int columns) {
  anygemm_buffer **buffer = &buffers[buffer_count++];
  EXPECT(anygemm_buffer_create(device, type, count * rows * columns, buffer) == ANYGEMM_OK);
  EXPECT(!elements || anygemm_buffer_write(*buffer, elements, count * rows * columns) == ANYGEMM_OK);
  return (anygemm_matrix){*buffer, ANYGEMM_BUFFER, type, 0, 3, {count, rows, columns}, {rows * columns, columns, 1}};
}

static int holds(const anygemm_matrix *matrix, const void *expected, size_t bytes) {
  double found[16];
  size_t count = matrix->shape[0] * matrix->shape[1] * matrix->shape[2];
  return anygemm_buffer_read(matrix->data, found, count) == ANYGEMM_OK && !memcmp(found, expected, bytes);
}

static void release_buffers(void) {
  while (buffer_count > 0) anygemm_buffer_release(buffers[--buffer_count]);
}

#define OF(type, ...) (const type[]){__VA_ARGS__}
#define HOLDS(matrix, type, ...) holds(&matrix, OF(type, __VA_ARGS__), sizeof(OF(type, __VA_ARGS__)))

/* A row of two times a column of two. The bits of each element mean another number in any other type. */
#define DOT(A, row, B, column, change, D, ...)                                                        \
  do {                                                                                                \
    anygemm_matrix a = batch(ANYGEMM_##A, row, 1, 1, 2), b = batch(ANYGEMM_##B, column, 1, 2, 1);     \
    anygemm_matrix d = batch(ANYGEMM_##D, NULL, 1, 1, 1);                                             \
    anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);                                       \
    change;                                                                                           \
    EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(d, __VA_ARGS__));                 \
    release_buffers();                                                                                \
  } while (0)

static void real_types(void) {
  /* 1 and -3 in each float. */
  const uint16_t bf16[] = {0x3f80, 0xc040}, f16[] = {0x3c00, 0xc200};
  const uint8_t e4m3[] = {0x38, 0xc4}, e5m2[] = {0x3c, 0xc2}, bytes[] = {255, 2};
  const float f32[] = {1, -3};
  const double f64[] = {1, -3};
  DOT(BF16, bf16, BF16, bf16, , BF16, uint16_t, 0x4120);
  DOT(F16, f16, F16, f16, , F16, uint16_t, 0x4900);
  DOT(F32, f32, F32, f32, args.precision = ANYGEMM_TF32, F32, float, 10);
  DOT(F32, f32, F32, f32, args.precision = ANYGEMM_TF32X3, F32, float, 10);
  DOT(F64, f64, F64, f64, args.alpha = 1 + 0x1p-40, F64, double, 10 + 0xap-40);
  DOT(E4M3, e4m3, E4M3, e4m3, , F32, float, 10);
  DOT(E4M3, e4m3, E5M2, e5m2, , BF16, uint16_t, 0x4120);
  DOT(E5M2, e5m2, E4M3, e4m3, , F16, uint16_t, 0x4900);
  DOT(E5M2, e5m2, E5M2, e5m2, args.epilogue = "acc", E4M3, uint8_t, 0x52);
  DOT(I8, bytes, I8, bytes, args.alpha = 100000001, I32, int32_t, 500000005);
  DOT(I8, bytes, U8, bytes, , I32, int32_t, -251);
  DOT(U8, bytes, I8, bytes, , F32, float, -251);
  DOT(U8, bytes, U8, bytes, , U32, uint32_t, 65029);
}

static void complex_types(void) {
  const float row[] = {1, 2, 3, 0}, column[] = {0, 1, 1, 1};
  const double wide[] = {1, 2, 3, 0};
  const uint8_t bytes[] = {255, 1, 0, 2};
  DOT(C32, row, C32, column, , C32, float, 1, 4);
  DOT(C32, row, C32, column, args.flags = ANYGEMM_CONJUGATE_A, C32, float, 5, 4);
  DOT(C32, row, C32, column, args.flags = ANYGEMM_CONJUGATE_B, C32, float, 5, -4);
  DOT(C64, wide, C64, wide, args.alpha_imag = 2, C64, double, -2, 16);
  DOT(C32, row, C32, column, anygemm_matrix c = batch(ANYGEMM_C32, row, 1, 1, 1); args.c = &c; args.beta_imag = 1, C32,
      float, -1, 5);
  DOT(C32, row, C32, column, anygemm_value turn = anygemm_named_number("turn", 1); turn.imag = -1;
      args.epilogue = "acc * turn"; args.values = &turn; args.value_count = 1, C32, float, 5, 3);
  DOT(CI8, bytes, CI8, bytes, , CI32, int32_t, -4, -2);
  DOT(CI8, bytes, CU8, bytes, , CI32, int32_t, -260, 254);
  DOT(CU8, bytes, CI8, bytes, , C32, float, -260, 254);
  DOT(CU8, bytes, CU8, bytes, , CI32, int32_t, 65020, 510);
}

/* Two quantised layers with the same weights: a scale, a bias for each column and a ReLU, and two further results. */
static void epilogues(void) {
  anygemm_matrix x = batch(ANYGEMM_I8, OF(int8_t, 1, 2, -3, 4), 2, 2, 1), y = batch(ANYGEMM_F32, NULL, 2, 2, 2);
  anygemm_matrix w = batch(ANYGEMM_I8, OF(int8_t, 10, -2), 1, 1, 2), sums = batch(ANYGEMM_I32, NULL, 2, 2, 1);
  anygemm_matrix bias = batch(ANYGEMM_F32, OF(float, 1, 3), 1, 1, 2), peak = batch(ANYGEMM_F32, NULL, 1, 1, 1);
  anygemm_value values[] = {anygemm_named_matrix("bias", &bias), anygemm_named_number("scale", 0.5)};
  anygemm_output further[] = {{"row_sum(acc)", &sums}, {"abs_max(acc * scale)", &peak}};
  anygemm_gemm_args args = anygemm_gemm_defaults(&x, &w, &y);
  args.epilogue = "relu(acc * scale + bias)";
  args.values = values;
  args.value_count = 2;
  args.outputs = further;
  args.output_count = 2;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(y, float, 6, 2, 11, 1, 0, 6, 21, 0));
  EXPECT(HOLDS(sums, int32_t, 8, 16, -24, 32) && HOLDS(peak, float, 20));
  values[1].real = 2;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(peak, float, 80));

  /* Without a formula of its own, D is the product. */
  args.epilogue = NULL;
  args.value_count = 0;
  args.output_count = 1;
  args.alpha = 2;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(y, float, 20, -4, 40, -8, -60, 12, 80, -16));
  EXPECT(HOLDS(sums, int32_t, 16, 32, -48, 64));
  release_buffers();
}

/* A whole number is exact, or else a fault, from the call or from the wait after it. */
static void whole_numbers(void) {
  anygemm_matrix x = batch(ANYGEMM_I8, OF(int8_t, 127, 127, 127, 127), 1, 1, 4);
  anygemm_matrix w = batch(ANYGEMM_I8, OF(int8_t, 127, 127, 127, 127), 1, 4, 1);
  anygemm_matrix wide = batch(ANYGEMM_I64, NULL, 1, 1, 1), narrow = batch(ANYGEMM_I32, NULL, 1, 1, 1);
  anygemm_gemm_args args = anygemm_gemm_defaults(&x, &w, &narrow);
  args.epilogue = "acc * acc";
  anygemm_status status = anygemm_gemm(device, &args, NULL);
  if (status == ANYGEMM_OK) status = anygemm_device_synchronize(device);
  EXPECT(status == ANYGEMM_FAULT && strstr(anygemm_last_error(), "4162314256"));
  args.d = &wide;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(wide, int64_t, 4162314256));
  release_buffers();
}

static anygemm_matrix vector(const int32_t *indices, int count) {
  return (anygemm_matrix){batch(ANYGEMM_I32, indices, 1, 1, count).data, ANYGEMM_BUFFER, ANYGEMM_I32, 0, 1, {count}, {1}};
}

#define VECTOR(name, ...) anygemm_matrix name = vector(OF(int32_t, __VA_ARGS__), sizeof(OF(int32_t, __VA_ARGS__)) / 4)

static void indices(void) {
  anygemm_matrix tokens = batch(ANYGEMM_F32, OF(float, 1, 2, 3), 1, 3, 1);
  anygemm_matrix experts = batch(ANYGEMM_F32, OF(float, 10, 100, 1000), 3, 1, 1), y = batch(ANYGEMM_F32, NULL, 1, 4, 1);
  VECTOR(rows, 2, 0, 1, 2);
  VECTOR(sizes, 1, 0, 3);
  VECTOR(slots, 3, 0, 1, 0);
  anygemm_gemm_args args = anygemm_gemm_defaults(&tokens, &experts, &y);
  args.a_rows = &rows;
  args.groups = &sizes;
  args.d_rows = &slots;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(y, float, 3000, 2000, 0, 30));
  args.beta = 1;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(y, float, 7000, 4000, 0, 60));

  VECTOR(ends, 2, 2, 3);
  anygemm_matrix turned = anygemm_transposed(tokens);
  args = anygemm_gemm_defaults(&turned, &tokens, &experts);
  args.groups = &ends;
  args.flags = ANYGEMM_GROUP_ENDS | ANYGEMM_GROUPS_ALONG_K;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(experts, float, 5, 0, 9));

  VECTOR(chosen, 2, -1);
  anygemm_matrix one = batch(ANYGEMM_F32, OF(float, 1), 1, 1, 1), two = batch(ANYGEMM_F32, OF(float, 7, 7), 2, 1, 1);
  args = anygemm_gemm_defaults(&one, &experts, &two);
  args.b_batch = &chosen;
  args.flags = ANYGEMM_PADDING;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(two, float, 9, 0));
  release_buffers();
}

/* x times the transpose of the weights, which are then released. */
static anygemm_matrix layer(anygemm_matrix x, anygemm_weights *weights, anygemm_type type) {
  anygemm_matrix b = anygemm_transposed(anygemm_weights_matrix(weights)), d = batch(type, NULL, 1, 1, 1);
  anygemm_gemm_args args = anygemm_gemm_defaults(&x, &b, &d);
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK);
  anygemm_weights_release(weights);
  return d;
}

static void packed_weights(void) {
  float counting[32];
  for (int k = 0; k < 32; k++) counting[k] = (float)k;
  anygemm_matrix x = batch(ANYGEMM_F32, counting, 1, 1, 32), y;
  anygemm_weights *weights;

  /* A scale of one half in f16; then 16 codes of -8 and 16 of 7. */
  uint8_t block[18] = {0x00, 0x38};
  memset(block + 2, 0xf0, 16);
  anygemm_checkpoint gguf = {.format = "Q4_0", .rows = 1, .columns = 32, .weight = {block, sizeof block, ANYGEMM_U8}};
  EXPECT(anygemm_weights_load(device, &gguf, &weights) == ANYGEMM_OK);
  y = layer(x, weights, ANYGEMM_F32);
  EXPECT(HOLDS(y, float, 836));
  gguf.columns = 64;
  FAILS(anygemm_weights_load(device, &gguf, &weights), ANYGEMM_INVALID, "weight has 18 bytes");
  gguf.format = "q9";
  FAILS(anygemm_weights_load(device, &gguf, &weights), ANYGEMM_INVALID, "no format \"q9\"");

  /* Codes of 9, less a zero point that is stored as 7, times one half. */
  uint32_t codes[4] = {0x99999999, 0x99999999, 0x99999999, 0x99999999}, zero = 7;
  float half = 0.5f;
  anygemm_checkpoint gptq = {.format = "gptq", .rows = 1, .columns = 32, .bits = 4, .group = 32};
  gptq.weight = (anygemm_tensor){codes, sizeof codes, ANYGEMM_U32};
  gptq.scale = (anygemm_tensor){&half, sizeof half, ANYGEMM_F32};
  gptq.zero_point = (anygemm_tensor){&zero, sizeof zero, ANYGEMM_U32};
  EXPECT(anygemm_weights_load(device, &gptq, &weights) == ANYGEMM_OK);
  y = layer(x, weights, ANYGEMM_F32);
  EXPECT(HOLDS(y, float, 248));

  anygemm_matrix floats = batch(ANYGEMM_F32, OF(float, 8, -3.2f, 0.4f, 1), 1, 1, 4);
  EXPECT(anygemm_weights_quantise(device, &floats, "int4", &weights) == ANYGEMM_OK);
  y = layer(batch(ANYGEMM_F32, OF(float, 1, 10, 100, 1000), 1, 1, 4), weights, ANYGEMM_F32);
  EXPECT(HOLDS(y, float, 978));

  anygemm_matrix bytes = batch(ANYGEMM_I8, OF(int8_t, 4, 1, -2, 3), 1, 1, 4);
  FAILS(anygemm_weights_sparse(device, &bytes, 0, &weights), ANYGEMM_INVALID, "not 2:4 sparse");
  EXPECT(anygemm_weights_sparse(device, &bytes, 1, &weights) == ANYGEMM_OK);
  y = layer(bytes, weights, ANYGEMM_I32);
  EXPECT(HOLDS(y, int32_t, 25));
  release_buffers();
}

static void prepared_products(void) {
  anygemm_matrix a = batch(ANYGEMM_F32, OF(float, 2, 3), 1, 1, 2), b = anygemm_transposed(a);
  anygemm_matrix d = batch(ANYGEMM_F32, NULL, 1, 1, 1);
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);
  anygemm_prepared *prepared;
  args.alpha = 2;
  EXPECT(anygemm_prepare(device, &args, &prepared) == ANYGEMM_OK && HOLDS(d, float, 0));
  a = batch(ANYGEMM_F32, OF(float, 10, 100), 1, 1, 2);
  args.alpha = 3;
  EXPECT(anygemm_prepared_run(prepared, &args, NULL) == ANYGEMM_OK && HOLDS(d, float, 960));
  a.shape[2] = b.shape[1] = 1;
  FAILS(anygemm_prepared_run(prepared, &args, NULL), ANYGEMM_INVALID, "was prepared for A as");
  anygemm_prepared_release(prepared);
  release_buffers();
}

static void triangles(void) {
  anygemm_matrix a = batch(ANYGEMM_F32, OF(float, 2, 3), 1, 2, 1), b = anygemm_transposed(a);
  anygemm_matrix d = batch(ANYGEMM_F32, OF(float, -1, -1, -1, -1), 1, 2, 2);
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);
  args.flags = ANYGEMM_UPPER;
  args.precision = ANYGEMM_NATIVE;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(d, float, 4, 6, -1, 9));

  /* 1 + 2i and -1. */
  a = batch(ANYGEMM_CI4, OF(uint8_t, 0x21, 0x0f), 1, 2, 1);
  b = anygemm_transposed(a);
  d = batch(ANYGEMM_CI32, NULL, 1, 2, 2);
  args.flags = ANYGEMM_MIRRORED | ANYGEMM_CONJUGATE_B;
  EXPECT(anygemm_gemm(device, &args, NULL) == ANYGEMM_OK && HOLDS(d, int32_t, 5, 0, -1, -2, -1, 2, 1, 0));
  release_buffers();
}

int main(int argc, char **argv) {
  EXPECT(argc > 1 && anygemm_device_open(argv[1], &device) == ANYGEMM_OK);
  epilogues();
  whole_numbers();
  if (argc == 2) {
    real_types();
    complex_types();
    indices();
    packed_weights();
    prepared_products();
    triangles();
  }
  anygemm_device_release(device);
  return failures > 0;
}
