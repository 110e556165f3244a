#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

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

// Each hexadecimal digit names one of the eight bytes of two words.
static uint shuffle_bytes(uint low, uint high, uint digits) {
  uint4 places = (uint4)(digits) >> (uint4)(0, 4, 8, 12) & 7u;
  return as_uint(convert_uchar4(select((uint4)(low), (uint4)(high), places > 3u) >> 8u * places));
}

// The sum of the four products of two words' bytes, which are signed or unsigned.
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
#define DOT(signs, A, B, Sum) static uint dot_##signs(uint a, uint b) { return dot_4x8packed_##signs##_##Sum(a, b); }
#else
#define DOT(signs, A, B, Sum)                                    \
  static uint dot_##signs(uint a, uint b) {                      \
    int4 p = convert_int4(as_##A(a)) * convert_int4(as_##B(b)); \
    return p.x + p.y + p.z + p.w;                                \
  }
#endif
DOT(ss, char4, char4, int) DOT(su, char4, uchar4, int) DOT(us, uchar4, char4, int) DOT(uu, uchar4, uchar4, uint)

// A barrier in two halves that only paces the sub-groups. No result depends on it, so a device may lack it.
#ifdef cl_intel_split_work_group_barrier
#define pace_arrive() intel_work_group_barrier_arrive(0)
#define pace_wait() intel_work_group_barrier_wait(0)
#else
#define pace_arrive()
#define pace_wait()
#endif
