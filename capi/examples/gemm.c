/* Multiplies a batch of matrices by transposed weights and adds a bias, on the best device or the one that is named.
 *
 *   cargo build --release -p anygemm-capi
 *   cc -Icapi/include capi/examples/gemm.c -Ltarget/release -lanygemm_c -o gemm
 *   LD_LIBRARY_PATH=target/release ./gemm [DEVICE] */
#include <anygemm.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 3, M = 20, N = 24, K = 40 };

static void check(anygemm_status status) {
  if (status != ANYGEMM_OK) {
    fprintf(stderr, "error: %s\n", anygemm_last_error());
    exit(2);
  }
}

/* Fills values with small integers, whose sums are exact, and copies them to the device. */
static anygemm_buffer *integers(const anygemm_device *device, float *values, size_t count) {
  anygemm_buffer *buffer;
  for (size_t i = 0; i < count; i++) values[i] = (float)(rand() % 5 - 2);
  check(anygemm_buffer_create(device, ANYGEMM_F32, count, &buffer));
  check(anygemm_buffer_write(buffer, values, count));
  return buffer;
}

int main(int argc, char **argv) {
  static float x[BATCH * M * K], w[N * K], bias[N], y[BATCH * M * N];
  anygemm_device *device;
  check(anygemm_device_open(argc > 1 ? argv[1] : NULL, &device));
  anygemm_buffer *xs = integers(device, x, BATCH * M * K), *ws = integers(device, w, N * K);
  anygemm_buffer *biases = integers(device, bias, N), *ys;
  check(anygemm_buffer_create(device, ANYGEMM_F32, BATCH * M * N, &ys));

  anygemm_matrix a = {xs, ANYGEMM_BUFFER, ANYGEMM_F32, .rank = 3, .shape = {BATCH, M, K}, .strides = {M * K, K, 1}};
  anygemm_matrix b = {ws, ANYGEMM_BUFFER, ANYGEMM_F32, .rank = 2, .shape = {K, N}, .strides = {1, K}};
  anygemm_matrix c = anygemm_row_major(biases, ANYGEMM_BUFFER, ANYGEMM_F32, 1, N);
  anygemm_matrix d = {ys, ANYGEMM_BUFFER, ANYGEMM_F32, .rank = 3, .shape = {BATCH, M, N}, .strides = {M * N, N, 1}};
  anygemm_gemm_args args = anygemm_gemm_defaults(&a, &b, &d);
  args.alpha = 0.5;
  args.beta = 2;
  args.c = &c;
  check(anygemm_gemm(device, &args, NULL));
  check(anygemm_buffer_read(ys, y, BATCH * M * N));

  int wrong = 0;
  for (int row = 0; row < BATCH * M; row++) {
    for (int column = 0; column < N; column++) {
      float sum = 0;
      for (int k = 0; k < K; k++) sum += x[row * K + k] * w[column * K + k];
      wrong += y[row * N + column] != 0.5f * sum + 2 * bias[column];
    }
  }
  printf("%s: %d of %d elements are wrong\n", anygemm_device_name(device), wrong, BATCH * M * N);

  anygemm_buffer_release(xs);
  anygemm_buffer_release(ws);
  anygemm_buffer_release(biases);
  anygemm_buffer_release(ys);
  anygemm_device_release(device);
  return wrong > 0;
}
