// ${name}: a GEMM for OpenCL kernels to call, written by anygemm for ${target}. Strides count elements.
${matrices}
// plan ${plan}

#if defined(ANYGEMM_HEADER_${name}) && ANYGEMM_HEADER_${name} != ${fingerprint}
#error "two different headers are named ${name}: emit one of them with another name"
#elif !defined(__OPENCL_VERSION__) && !defined(__OPENCL_C_VERSION__)
#error "${name} is an OpenCL header: include it in an OpenCL C program"
#elif !defined(ANYGEMM_HEADER_${name})
#define ANYGEMM_HEADER_${name} ${fingerprint}

// An alignment is in bytes. It holds for a matrix's address, its strides and the length of its dense axis.
${constants}
// A kernel that multiplies has these attributes.
#define ${name}_attributes ${attributes}

// Its local memory.
typedef struct {
  uint4 vectors[(${name}_shared_bytes + 15) / 16];
} ${name}_shared;

${renames}
${prelude}
// How many work-groups can share a product.
static long ${name}_tiles(${counted_parameters}) {
  return ${tiles};
}

// Returns null, or a message of one line that says what is wrong with these arguments.
static __constant char* ${name}_check(${parameters}) {
${checks}
  return 0;
}

static inline __attribute__((always_inline)) void ${name}_multiply_tile(
    __local ${name}_shared* scratch, uint tile, ${parameters});

#if ${checks_data}
// The message of a mistake in the data, or null.
static __constant char* ${name}_message(uint fault) {
${faults}
  return 0;
}
#endif

// Multiplies the tiles first, first + step, and so on: 0 and 1 give all of them. All work-items of the group call it
// with the same arguments. It starts and ends with a barrier, and `shared` is the caller's before and after.
// Returns null, or else a message of one line. It has then done nothing, unless the message is about the data: a bad
// index, or a whole number that does not fit.
static inline __attribute__((always_inline, warn_unused_result)) __constant char* ${name}_multiply(
    __local ${name}_shared* shared, ${parameters}, uint first, uint step) {
  __constant char* error = ${name}_check(${arguments});
  if (get_local_size(0) != ${name}_threads || get_local_size(1) != 1 || get_local_size(2) != 1)
    error = "${name}: the work-group must have ${name}_threads work-items, all along dimension 0";
  if (step == 0) error = "${name}: step must be at least 1";
  const uint count = error ? 0 : ${name}_tiles(${counted_arguments});
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#if ${checks_data}
  __local uint* word = (__local uint*)shared + ${fault_word};
  if (get_local_id(0) == 0) *word = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  for (uint tile = first; tile < count; tile += min(step, count)) {
    ${name}_multiply_tile(shared, tile, ${arguments});
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  }
#if ${checks_data}
  if (!error) error = ${name}_message(*word);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  return error;
}

static inline void ${name}_multiply_tile(__local ${name}_shared* scratch, uint tile, ${parameters})
${body}

${undefines}

#endif
