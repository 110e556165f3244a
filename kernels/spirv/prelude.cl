// A multiply and an add fuse only where the kernel says fma.
#pragma OPENCL FP_CONTRACT OFF

static float from_f16(uint word) {
  ushort bits = (ushort)word;
  return vload_half(0, (const __private half*)&bits);
}

static uint to_f16(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}

// Rounds to nearest even; the sum would turn some NaNs into infinities or zeros.
static uint to_bf16(float value) {
  uint bits = as_uint(value);
  return isnan(value) ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

// fmin and fmax would drop a NaN.
static float nan_min(float x, float y) { return x < y || isnan(x) ? x : y; }
static float nan_max(float x, float y) { return x > y || isnan(x) ? x : y; }

// A barrier in two halves that only paces the sub-groups. No result depends on it, so a device may lack it.
#ifdef cl_intel_split_work_group_barrier
#define pace_arrive() intel_work_group_barrier_arrive(0)
#define pace_wait() intel_work_group_barrier_wait(0)
#else
#define pace_arrive()
#define pace_wait()
#endif
