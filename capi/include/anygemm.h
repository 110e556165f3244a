/* anygemm's C ABI: D = epilogue(alpha A B + beta C) on GPUs and the CPU. pkg-config knows it as
 * anygemm; or link with -lanygemm_c.
 *
 * A function that can fail returns a status, and then sets what it would have made to NULL. No function unwinds or
 * aborts on a bad argument. Any thread may call any function, and threads may share a device. */
#ifndef ANYGEMM_H
#define ANYGEMM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A later library only adds functions, constants and fields at the end of anygemm_gemm_args, and counts this up. The
 * other structures never change. It serves every program built with an earlier header, and a program built with a later
 * one for as long as that leaves the new fields and flags zero. */
#define ANYGEMM_ABI_VERSION 2
uint32_t anygemm_abi_version(void);

/* ---- Errors ---- */

typedef int32_t anygemm_status;
enum {
  ANYGEMM_OK = 0,
  ANYGEMM_INVALID = 1,       /* The request is wrong, and would be on any device. */
  ANYGEMM_UNSUPPORTED = 2,   /* This device or this library cannot carry it out. */
  ANYGEMM_NO_DRIVER = 3,     /* The driver or the device is not there. */
  ANYGEMM_OUT_OF_MEMORY = 4, /* The device still works. */
  ANYGEMM_DRIVER = 5,        /* The driver reported a failure. */
  ANYGEMM_INTERNAL = 6,      /* A bug in anygemm. */
  /* An index or a group is out of range, or a whole number fits neither its output nor 64 bits. The CPU returns this
   * from that call. A GPU returns it from the next wait or read, or from a later call by the same thread once it is
   * known. The device still works. */
  ANYGEMM_FAULT = 7
};

/* Why this thread's last failed call failed, in UTF-8; "" before the first. Valid until the thread's next failure. */
const char *anygemm_last_error(void);

/* ---- Devices ---- */

/* A processor and one queue of work on it. Keep it for as long as you multiply: it holds the compiled kernels. */
typedef struct anygemm_device anygemm_device;

/* name is "cpu", "cuda[:N]", "opencl[:N]", "level-zero[:N]" or "vulkan[:N]", or NULL for the best device. */
anygemm_status anygemm_device_open(const char *name, anygemm_device **device);

/* Works on your cudaStream_t or CUstream, of the GPU that cudaGetDevice numbers so. NULL is the legacy default stream.
 * The stream must outlive the device and all that is made on it. Each call makes that GPU the thread's current one,
 * unless its arguments name a cuda_stream. */
anygemm_status anygemm_device_from_cuda(int32_t ordinal, void *stream, anygemm_device **device);

/* Works on your cl_command_queue, in order or not, and in its context. Both are retained. */
anygemm_status anygemm_device_from_opencl(void *queue, anygemm_device **device);

enum {
  ANYGEMM_ZE_IMMEDIATE_LIST = 1, /* a ze_command_list_handle_t from zeCommandListCreateImmediate */
  ANYGEMM_ZE_COMMAND_QUEUE = 2   /* a ze_command_queue_handle_t */
};

/* Works on your Level Zero queue, of the kind that you name. The three handles must outlive the device with its
 * buffers and events, and no other thread of yours may use the queue during a call on one of those. */
anygemm_status anygemm_device_from_level_zero(void *ze_context, void *ze_device, int32_t kind, void *ze_queue,
                                              anygemm_device **device);

/* As in "opencl:0 (Intel(R) Arc(TM) B580 Graphics)"; "" for NULL. Valid for as long as the device. */
const char *anygemm_device_name(const anygemm_device *device);

/* Waits until all queued work has finished. */
anygemm_status anygemm_device_synchronize(const anygemm_device *device);

/* Like the other release functions, this accepts NULL. The device's buffers and events stay valid. */
void anygemm_device_release(anygemm_device *device);

/* ---- Memory ---- */

typedef int32_t anygemm_type;
enum {
  ANYGEMM_BF16 = 1,
  ANYGEMM_F16 = 2,
  ANYGEMM_F32 = 3,
  ANYGEMM_F64 = 4,
  ANYGEMM_E4M3 = 5, /* an 8-bit float that reaches 448 and has no infinity */
  ANYGEMM_E5M2 = 6, /* the upper half of an f16 */
  ANYGEMM_I8 = 7,
  ANYGEMM_U8 = 8,
  ANYGEMM_I32 = 9,
  ANYGEMM_U32 = 10,
  /* A complex element is its real part and then its imaginary part. On a GPU it is aligned to its whole size. */
  ANYGEMM_C32 = 11, /* two f32 */
  ANYGEMM_C64 = 12, /* two f64 */
  ANYGEMM_CI8 = 13, /* two i8 */
  ANYGEMM_CU8 = 14, /* two u8 */
  ANYGEMM_CI32 = 15, /* two i32 */
  ANYGEMM_I64 = 16,
  ANYGEMM_CI64 = 17, /* two i64 */
  ANYGEMM_CI4 = 18   /* one byte: two signed halves, the real part in the lower one. It cannot be an output. */
};

/* Elements in a device's memory, for a program that has none of its own there. While a call writes a buffer, no other
 * thread may pass it to any function. */
typedef struct anygemm_buffer anygemm_buffer;

/* count zeros. */
anygemm_status anygemm_buffer_create(const anygemm_device *device, anygemm_type type, size_t count,
                                     anygemm_buffer **buffer);

/* Replaces all of the elements, after the work already queued. count must be the buffer's. */
anygemm_status anygemm_buffer_write(anygemm_buffer *buffer, const void *from, size_t count);

/* Waits for the queued work, and copies out the first count elements. */
anygemm_status anygemm_buffer_read(const anygemm_buffer *buffer, void *to, size_t count);

/* The memory outlives the work that is queued on it. */
void anygemm_buffer_release(anygemm_buffer *buffer);

/* What a matrix's data is. Your own device memory must stay allocated until the work on it has finished. */
enum {
  ANYGEMM_HOST = 1,   /* a plain pointer, for the device "cpu" */
  ANYGEMM_BUFFER = 2, /* an anygemm_buffer of the same device and type */
  ANYGEMM_CL_MEM = 3, /* a cl_mem buffer or sub-buffer of the device's context */
  ANYGEMM_USM = 4,    /* a pointer into unified shared memory of the device's context */
  ANYGEMM_CUDA = 5,   /* a pointer from cudaMalloc or the like, for a CUDA device */
  ANYGEMM_WEIGHTS = 6, /* an anygemm_weights, as anygemm_weights_matrix describes it */
  ANYGEMM_WEIGHTS_TRANSPOSED = 7
};

/* A matrix, or a batch of them. The last two of its axes are rows and columns, and up to two batch axes come before
 * them; a single axis is one row. The offset and the strides count elements and are not negative; a stride of 0 repeats
 * an input. All memory but ANYGEMM_HOST and ANYGEMM_CUDA is checked to hold the matrix. An empty matrix may have NULL as
 * its data, except in a buffer. */
typedef struct anygemm_matrix {
  const void *data;
  int32_t memory;
  anygemm_type type;
  int64_t offset;
  int64_t rank; /* how many entries of shape and strides are used: 1 to 4 */
  int64_t shape[4];
  int64_t strides[4];
} anygemm_matrix;

/* One dense row-major matrix. */
static inline anygemm_matrix anygemm_row_major(const void *data, int32_t memory, anygemm_type type, int64_t rows,
                                               int64_t columns) {
  anygemm_matrix matrix = {data, memory, type, 0, 2, {rows, columns, 0, 0}, {columns, 1, 0, 0}};
  return matrix;
}

/* The transpose of a matrix of at least two axes, or of weights. Nothing is copied. */
static inline anygemm_matrix anygemm_transposed(anygemm_matrix matrix) {
  anygemm_matrix turned = matrix;
  if (matrix.memory == ANYGEMM_WEIGHTS) turned.memory = ANYGEMM_WEIGHTS_TRANSPOSED;
  if (matrix.memory == ANYGEMM_WEIGHTS_TRANSPOSED) turned.memory = ANYGEMM_WEIGHTS;
  if (matrix.rank < 2 || matrix.rank > 4) return turned;
  turned.shape[matrix.rank - 2] = matrix.shape[matrix.rank - 1];
  turned.shape[matrix.rank - 1] = matrix.shape[matrix.rank - 2];
  turned.strides[matrix.rank - 2] = matrix.strides[matrix.rank - 1];
  turned.strides[matrix.rank - 1] = matrix.strides[matrix.rank - 2];
  return turned;
}

/* ---- Quantised and 2:4 sparse weights ---- */

/* An [N, K] matrix, or a batch of them, that stays packed on its device. docs/quantised.md and docs/types.md say what
 * it multiplies with. */
typedef struct anygemm_weights anygemm_weights;

/* The weights as A. For a layer's B, pass this to anygemm_transposed. */
static inline anygemm_matrix anygemm_weights_matrix(const anygemm_weights *weights) {
  anygemm_matrix matrix = {weights, ANYGEMM_WEIGHTS, 0, 0, 0, {0, 0, 0, 0}, {0, 0, 0, 0}};
  return matrix;
}

/* Rounds a BF16, F16 or F32 matrix of the device to "int4", "int8", "q8_0", "mxfp4" or "fp8_block". */
anygemm_status anygemm_weights_quantise(const anygemm_device *device, const anygemm_matrix *dense, const char *format,
                                        anygemm_weights **weights);

/* Compresses a BF16, F16 or I8 matrix of the device, which has at most two non-zeros in each four of a row. Any other is
 * an error, unless prune is not 0: then the largest two of each four are kept. */
anygemm_status anygemm_weights_sparse(const anygemm_device *device, const anygemm_matrix *dense, int32_t prune,
                                      anygemm_weights **weights);

/* A tensor in host memory, as its file holds it. Give bytes of packed codes, and E8M0 scales, as ANYGEMM_U8. */
typedef struct anygemm_tensor {
  const void *data;
  size_t bytes;
  anygemm_type type;
} anygemm_tensor;

/* The tensors of a quantised layer. Leave zero what its format does not have.
 *
 *   format                              beside weight, it has
 *   "q4_k" or another type of GGUF      nothing
 *   "gptq", "gptq_v2"                   bits, group, scale, zero_point; g_idx for act-order
 *   "awq"                               group, scale, zero_point
 *   "compressed-tensors"                bits, group, scale; maybe zero_point and g_idx
 *   "mxfp4"                             scale, unless it is from GGUF
 *   "nvfp4"                             scale; global_scale, which multiplies
 *   "compressed-tensors-nvfp4"          scale; global_scale, which divides
 *   "fp8"                               scale; block_rows and group if it is scaled by blocks */
typedef struct anygemm_checkpoint {
  const char *format;
  size_t rows, columns; /* N and K */
  size_t matrices;      /* for a batch, such as experts, whose tensors follow each other */
  uint32_t bits;
  size_t group; /* the columns that share a scale; 0 for all */
  size_t block_rows;
  anygemm_tensor weight, scale, zero_point, g_idx, global_scale;
} anygemm_checkpoint;

/* Repacks the tensors for the device, and uploads them. No weight changes. */
anygemm_status anygemm_weights_load(const anygemm_device *device, const anygemm_checkpoint *checkpoint,
                                    anygemm_weights **weights);

/* The memory outlives the work that is queued on it. */
void anygemm_weights_release(anygemm_weights *weights);

/* ---- Events, on OpenCL and Level Zero ---- */

typedef struct anygemm_event anygemm_event;

/* The cl_event or ze_event_handle_t, for your own wait lists; NULL for NULL. Valid for as long as the event. Do not
 * release, reset or signal it. */
void *anygemm_event_native(const anygemm_event *event);

anygemm_status anygemm_event_wait(const anygemm_event *event);

void anygemm_event_release(anygemm_event *event);

/* ---- Epilogues ---- */

/* A formula is text such as "gelu(acc + bias)" or "softmax(acc * scale + mask)", in which acc is alpha A B + beta C.
 * docs/cli.md lists its operators and functions. Other numbers and matrices need no new kernel. */

/* What a name in a formula stands for: a matrix of any type, which broadcasts to the product's shape, or if that is
 * NULL the number real + imag i. */
typedef struct anygemm_value {
  const char *name;
  const anygemm_matrix *matrix;
  double real, imag;
} anygemm_value;

static inline anygemm_value anygemm_named_matrix(const char *name, const anygemm_matrix *matrix) {
  anygemm_value value = {name, matrix, 0.0, 0.0};
  return value;
}

static inline anygemm_value anygemm_named_number(const char *name, double number) {
  anygemm_value value = {name, NULL, number, 0.0};
  return value;
}

/* A further result of the same product, such as "abs_max(acc)". The matrix has any type and the formula's shape, in
 * which a reduction leaves its axis with size 1. */
typedef struct anygemm_output {
  const char *formula;
  const anygemm_matrix *matrix;
} anygemm_output;

/* ---- The product ---- */

/* The bits of flags. */
enum {
  ANYGEMM_CONJUGATE_A = 1,
  ANYGEMM_CONJUGATE_B = 2,
  ANYGEMM_BATCH_INVARIANT = 4, /* A row's bits depend neither on M nor on the batch. The CPU refuses this. */
  ANYGEMM_GROUP_ENDS = 8,      /* groups holds the running sums of the sizes. */
  ANYGEMM_GROUPS_ALONG_K = 16, /* The groups divide K, and D has a matrix for each. */
  ANYGEMM_PADDING = 32,        /* An index out of range reads zeros or writes nothing, and is no fault. */
  ANYGEMM_UNIQUE_INDICES = 64, /* You promise that d_rows and d_batch name no place twice, which is faster. */
  /* At most one of these. Only that triangle of each output is computed, with its diagonal, and the rest is untouched.
   * ANYGEMM_MIRRORED computes the lower one, and stores its conjugate above a real diagonal. */
  ANYGEMM_LOWER = 128,
  ANYGEMM_UPPER = 256,
  ANYGEMM_MIRRORED = 512
};

/* How floats are multiplied. The tf32 forms are for F32 alone. */
enum {
  ANYGEMM_FULL_PRECISION = 0, /* Wide floats may be emulated on integers, where that is proved to be as accurate. */
  ANYGEMM_TF32 = 1,   /* each product to 2^-9 */
  ANYGEMM_TF32X3 = 2, /* each product to 2^-19 */
  ANYGEMM_NATIVE = 3  /* full precision, never emulated */
};

/* Start from anygemm_gemm_defaults(), which sets the size and gives each optional field a neutral value. Nothing that
 * it points to is kept after the call, except the matrices' memory and the events.
 *
 *   A and B                    D, unless it has a formula, which can give any type
 *   BF16; F16                  the same, or F32
 *   F32; F64; C32; C64         the same
 *   E4M3 and E5M2 in any mix   BF16, F16 or F32
 *   I8 and U8 in any mix       I32, I64, F32 or F64; for U8 by U8 also U32
 *   CI4, CI8, CU8 in any mix   CI32, CI64, C32 or C64
 *   A float and weights        that float, or F32 */
typedef struct anygemm_gemm_args {
  size_t size;
  /* Batch axes broadcast as in numpy.matmul. */
  const anygemm_matrix *a, *b;
  /* C has any type and broadcasts to the product's shape. It may be D, as NULL means. It is not read if beta is 0. */
  const anygemm_matrix *c;
  /* The memory from an output's first element to its last must hold nothing of another matrix of the call. That is
   * checked, except between two different cl_mem handles. An output in an anygemm_buffer takes the whole buffer. */
  const anygemm_matrix *d;
  /* Rounded to the type of the arithmetic. Whole numbers keep an integer product exact. With an alpha of 0, a NaN in A
   * or B has no effect. */
  double alpha, beta;
  double alpha_imag, beta_imag;
  uint32_t flags;
  int32_t precision;
  /* cl_event or ze_event_handle_t values to wait for first. Keep Level Zero's until the product has finished. */
  void *const *wait;
  size_t wait_count;
  /* D's formula, or NULL for acc. */
  const char *epilogue;
  /* One for each name in the formulas, and no others. */
  const anygemm_value *values;
  size_t value_count;
  /* Up to three results beside D. */
  const anygemm_output *outputs;
  size_t output_count;
  /* Indices of I32, U32 or I64 in the device's memory, or NULL; docs/batches.md has their shapes. They gather A's rows,
   * B's columns and the matrices of either, and scatter those of the outputs. Of rows that go to one place the last is
   * stored, unless D is also C and beta is not 0: then they are added up. */
  const anygemm_matrix *a_rows, *a_batch, *b_columns, *b_batch, *d_rows, *d_batch;
  /* A vector like those, with the number of A's rows that each matrix of B multiplies. */
  const anygemm_matrix *groups;
  /* For a device from anygemm_device_from_cuda: a stream for this call in place of the device's, or NULL. You order the
   * streams. Once a device has used two, it waits for the whole GPU when it synchronises or frees memory. */
  void *cuda_stream;
} anygemm_gemm_args;

/* D = A B. */
static inline anygemm_gemm_args anygemm_gemm_defaults(const anygemm_matrix *a, const anygemm_matrix *b,
                                                      const anygemm_matrix *d) {
  anygemm_gemm_args args;
  memset(&args, 0, sizeof args);
  args.size = sizeof args;
  args.a = a;
  args.b = b;
  args.d = d;
  args.alpha = 1.0;
  return args;
}

/* Queues the product after the device's earlier work; on the CPU it has finished on return. Unless done is NULL, it
 * gets an event for the product's end, also when D is empty. */
anygemm_status anygemm_gemm(const anygemm_device *device, const anygemm_gemm_args *args, anygemm_event **done);

/* Compiles the kernels for products of these types and layouts and with these formulas, whatever their sizes, so that
 * anygemm_gemm never waits for the compiler. Nothing is multiplied. */
anygemm_status anygemm_warm(const anygemm_device *device, const anygemm_gemm_args *args);

/* A product that is planned and compiled for one shape. Its results may round differently from anygemm_gemm's. */
typedef struct anygemm_prepared anygemm_prepared;

anygemm_status anygemm_prepare(const anygemm_device *device, const anygemm_gemm_args *args, anygemm_prepared **prepared);

/* As anygemm_gemm, on the device that it was prepared on. args may have other memory, which is aligned at least as
 * well, and other numbers; but alpha stays 1 if it was, and beta is 0 exactly if it was. */
anygemm_status anygemm_prepared_run(const anygemm_prepared *prepared, const anygemm_gemm_args *args,
                                    anygemm_event **done);

void anygemm_prepared_release(anygemm_prepared *prepared);

#ifdef __cplusplus
}
#endif

#endif
