// Intel's matrix and block builtins for a CPU device, written from their specifications. What those leave undefined is
// checked: the first broken rule is recorded, and the operation gives NaN bits or writes nothing.
// emulation.rs defines XE_MATRIX_LANES (0 without a matrix engine), XE_BLOCK_IO, XE_TF32, XE_EVEN_TRANSFORM and an
// XE_RULE_* for each rule.

// A builtin is a thin shell around one shared helper, which keeps a kernel with many calls quick to build.
#define XE_BUILTIN static inline __attribute__((always_inline, overloadable))
#define XE_HELPER static __attribute__((noinline))

// A NaN as one f32, as two f16 and as two bf16.
#define XE_NAN 0xffffffffu

// ---- The record of the first broken rule ----

static volatile __global uint xe_broken_rule = 0;
static volatile __global int xe_broken_value = 0;

XE_HELPER bool xe_record(uint rule, int value) {
  if (atomic_cmpxchg(&xe_broken_rule, 0u, rule) == 0u) xe_broken_value = value;
  return false;
}

#define XE_REQUIRE(rule, holds, value) ((holds) || xe_record(XE_RULE_##rule, (int)(value)))

// ---- Rules for every sub-group operation ----

// The CPU runtime has no lane mask in unoptimised code. Where a sub-group diverges around a helper, either the helper
// runs in all lanes, some with stale arguments, or it runs in none and the callers are dropped. So each caller takes a
// ticket on its own, and the helper collects one from every lane: either way, the count does not return to zero.
#define XE_TICKET 0x7e11c0deu

// Work-groups run on different cores, so they count on different cache lines.
#define XE_COUNTERS 64
static volatile __global int xe_open_tickets[XE_COUNTERS][16] = {{0}};
#define XE_OPEN_TICKETS xe_open_tickets[get_group_id(0) % XE_COUNTERS]

XE_HELPER uint xe_ticket(void) {
  atomic_inc(XE_OPEN_TICKETS);
  return XE_TICKET;
}

// Whether a full sub-group of `lanes` makes this call together. The answer is the same in every lane.
XE_HELPER bool xe_together(uint ticket, uint lanes) {
  atomic_dec(XE_OPEN_TICKETS);
  int absent = sub_group_reduce_add(ticket != XE_TICKET);
  return XE_REQUIRE(CONVERGENCE, absent == 0, absent) &&
         XE_REQUIRE(SUB_GROUP_SIZE, get_max_sub_group_size() == lanes, get_max_sub_group_size()) &&
         XE_REQUIRE(FULL_SUB_GROUP, get_sub_group_size() == lanes, get_sub_group_size());
}

// Hands the record to the host and clears it. One work-item runs it, after the kernels that it reports on.
// Divergence replaces any other record, since a stale ticket can pass while its stale arguments break another rule.
__kernel void emulation_report(__global uint* words) {
  for (int i = 0; i < XE_COUNTERS; i++) {
    int open = atomic_xchg(xe_open_tickets[i], 0);
    if (open != 0) {
      xe_broken_rule = XE_RULE_CONVERGENCE;
      xe_broken_value = abs(open);
    }
  }
  words[0] = atomic_xchg(&xe_broken_rule, 0u);
  words[1] = atomic_xchg(&xe_broken_value, 0);
}

// ---- cl_intel_subgroup_matrix_multiply_accumulate ----

#if XE_MATRIX_LANES

// The formats of A and B.
enum xe_format { XE_BF16, XE_F16 };

// Element `index`, counted from the low bits, of each of eight words.
XE_HELPER float8 xe_unpack(enum xe_format format, uint8 words, int index) {
  uint8 bits = words >> 16 * index;
  if (format == XE_BF16) return as_float8(bits << 16);
  ushort8 halves = convert_ushort8(bits);
  return vload_half8(0, (const __private half*)&halves);
}

// acc[8, lanes] + a[8, 16] * b[16, lanes]. In `a` and `acc` a component is a row. In `b` and `acc` a lane is a column,
// and each word of `b` holds two consecutive k. A row of `a` is dealt to the lanes in order, 16 / lanes values to each.
XE_HELPER float8 xe_mad_k16(uint ticket, enum xe_format format, uint8 a, int8 b, float8 acc) {
  if (!xe_together(ticket, XE_MATRIX_LANES)) return as_float(XE_NAN);
  const int per_lane = 16 / XE_MATRIX_LANES;
  float8 a_columns[2] = {xe_unpack(format, a, 0), xe_unpack(format, a, 1)};
  float8 b_rows[2] = {xe_unpack(format, as_uint8(b), 0), xe_unpack(format, as_uint8(b), 1)};
  for (int k = 0; k < 16; k++) {
    acc += sub_group_broadcast(a_columns[k % per_lane], k / per_lane) * b_rows[k % 2][k / 2];
  }
  return acc;
}

// Byte `index`, counted from the low bits, of each of eight words.
XE_HELPER int8 xe_byte(bool is_signed, uint8 words, int index) {
  uint8 top = words << 24 - 8 * index;
  return is_signed ? as_int8(top) >> 24 : as_int8(top >> 24);
}

// The same layout for bytes, 32 deep, with four consecutive k in each word of `b`. `signs` says whether a (bit 0) and
// b (bit 1) are signed. The sum wraps.
XE_HELPER int8 xe_mad_k32(uint ticket, int signs, uint8 a, int8 b, int8 acc) {
  if (!xe_together(ticket, XE_MATRIX_LANES)) return as_int(XE_NAN);
  const int per_lane = 32 / XE_MATRIX_LANES;
  int8 a_columns[4], b_rows[4], product = 0;
  for (int i = 0; i < 4; i++) {
    a_columns[i] = xe_byte(signs & 1, a, i);
    b_rows[i] = xe_byte(signs & 2, as_uint8(b), i);
  }
  for (int k = 0; k < 32; k++) {
    product += sub_group_broadcast(a_columns[k % per_lane], k / per_lane) * b_rows[k % 4][k / 4];
  }
  return as_int8(as_uint8(acc) + as_uint8(product));
}

// A is `int` at sub-group 8 and `short` at 16. A GPU's compiler takes both and computes nothing for the wrong one.
// `u` is empty, or the letter that makes a type unsigned.
#if XE_MATRIX_LANES == 8
#define XE_A(u, m) u##int##m
#define XE_WRONG_A(u, m) u##short##m
#else
#define XE_A(u, m) u##short##m
#define XE_WRONG_A(u, m) u##int##m
#endif

// The overload for `m` rows. It repeats them to make eight, and keeps the components `first` of the result.
#define XE_MAD_ROWS(name, helper, format, u, B, Acc, m, first, repeat)                                       \
  XE_BUILTIN Acc##m name(XE_A(u, m) a, B b, Acc##m acc) {                                                    \
    uint8 rows = convert_uint8((XE_A(u, 8))(repeat(a)));                                                     \
    return helper(xe_ticket(), format, rows, as_int8(b), (Acc##8)(repeat(acc))).first;                       \
  }                                                                                                          \
  Acc##m name(XE_WRONG_A(u, m) a, B b, Acc##m acc)                                                           \
      __attribute__((overloadable, unavailable("this overload is for chips of the other sub-group size")));

#define XE_ONCE(x) x
#define XE_TWICE(x) x, x
#define XE_FOUR_TIMES(x) x, x, x, x

#define XE_MAD(name, helper, format, u, B, Acc)                       \
  XE_MAD_ROWS(name, helper, format, u, B, Acc, , s0, XE_ONCE)         \
  XE_MAD_ROWS(name, helper, format, u, B, Acc, 2, s01, XE_FOUR_TIMES) \
  XE_MAD_ROWS(name, helper, format, u, B, Acc, 4, s0123, XE_TWICE)    \
  XE_MAD_ROWS(name, helper, format, u, B, Acc, 8, s01234567, XE_ONCE)

XE_MAD(intel_sub_group_bf16_bf16_matrix_mad_k16, xe_mad_k16, XE_BF16, , int8, float)
XE_MAD(intel_sub_group_f16_f16_matrix_mad_k16, xe_mad_k16, XE_F16, , int8, float)
XE_MAD(intel_sub_group_i8_i8_matrix_mad_k32, xe_mad_k32, 3, , int8, int)
XE_MAD(intel_sub_group_i8_u8_matrix_mad_k32, xe_mad_k32, 1, , uint8, int)
XE_MAD(intel_sub_group_u8_i8_matrix_mad_k32, xe_mad_k32, 2, u, int8, int)
XE_MAD(intel_sub_group_u8_u8_matrix_mad_k32, xe_mad_k32, 0, u, uint8, int)

#endif

// ---- cl_intel_subgroup_matrix_multiply_accumulate_tf32 ----

#if XE_TF32

// Only 10 bits of a mantissa are used. The specification does not say that the others are rounded, so they are cut off.
#define XE_TF32_BITS 0xffffe000u

// acc[8, 16] + a[8, 8] * b[8, 16]. In `b` a component is a k. Lanes 0 to 7 hold the even rows of `a` and the others
// its odd rows, one k each.
XE_HELPER float8 xe_mad_k8(uint ticket, float4 a, float8 b, float8 acc) {
  if (!xe_together(ticket, 16)) return as_float(XE_NAN);
  a = as_float4(as_uint4(a) & XE_TF32_BITS);
  b = as_float8(as_uint8(b) & XE_TF32_BITS);
  for (int k = 0; k < 8; k++) {
    acc.even += sub_group_broadcast(a, k) * b[k];
    acc.odd += sub_group_broadcast(a, 8 + k) * b[k];
  }
  return acc;
}

#define XE_TF32_MAD(A, Acc, first, repeat_a, repeat)                                                \
  XE_BUILTIN Acc intel_sub_group_tf32_tf32_matrix_mad_k8(A a, float8 b, Acc acc) {                  \
    return xe_mad_k8(xe_ticket(), (float4)(repeat_a(a)), b, (float8)(repeat(acc))).first;           \
  }
XE_TF32_MAD(float, float, s0, XE_ONCE, XE_ONCE)
XE_TF32_MAD(float, float2, s01, XE_ONCE, XE_FOUR_TIMES)
XE_TF32_MAD(float2, float4, s0123, XE_TWICE, XE_TWICE)
XE_TF32_MAD(float4, float8, s01234567, XE_ONCE, XE_ONCE)

#endif

// ---- cl_intel_subgroup_2d_block_io, with the layouts of SPV_INTEL_2d_block_io ----

#if XE_BLOCK_IO

#define XE_BLOCK_LANES 16

// The specification allows a width and a height of 2^24, and does not bound the pitch. oneDNN finds that a pitch of
// 2^24 fails on Xe2 and Xe3, and sycl-tla keeps all three below it.
#define XE_MAX_EXTENT ((1 << 24) - 1)

// The memory that holds the blocks. Width and pitch are in bytes; a coordinate is (column in elements, row).
#define XE_REGION __global void *base, int width, int height, int pitch, int2 coord
#define XE_PASS_REGION base, width, height, pitch, coord

// Whether the operation is defined, for elements of `bytes` that each lane keeps at `own`. The same in every lane.
XE_HELPER bool xe_block_is_defined(uint ticket, XE_REGION, int bytes, const __private void* own) {
  if (!xe_together(ticket, XE_BLOCK_LANES)) return false;
  int8 mine = (int8)(as_int2((ulong)base), coord, width, height, pitch, 0);
  int8 differs = mine != sub_group_broadcast(mine, 0);
  uint lane = get_sub_group_local_id();
  return sub_group_all(XE_REQUIRE(UNIFORM_BASE, !differs.s0 && !differs.s1, lane) &&
                       XE_REQUIRE(UNIFORM_COORDINATE, !differs.s2 && !differs.s3, lane) &&
                       XE_REQUIRE(UNIFORM_WIDTH, !differs.s4, lane) &&
                       XE_REQUIRE(UNIFORM_HEIGHT, !differs.s5, lane) &&
                       XE_REQUIRE(UNIFORM_PITCH, !differs.s6, lane) &&
                       XE_REQUIRE(BASE_ALIGNMENT, (ulong)base % 64 == 0, (ulong)base % 64) &&
                       XE_REQUIRE(WIDTH_RANGE, width >= 64 && width <= XE_MAX_EXTENT, width) &&
                       XE_REQUIRE(WIDTH_MULTIPLE, width % 4 == 0, width) &&
                       XE_REQUIRE(HEIGHT_RANGE, height >= 1 && height <= XE_MAX_EXTENT, height) &&
                       XE_REQUIRE(PITCH_RANGE, pitch >= width && pitch <= XE_MAX_EXTENT, pitch) &&
                       XE_REQUIRE(PITCH_MULTIPLE, pitch % 16 == 0, pitch) &&
                       XE_REQUIRE(X_ALIGNMENT, (long)coord.x * bytes % 4 == 0, coord.x) &&
                       XE_REQUIRE(PRIVATE_ALIGNMENT, (ulong)own % bytes == 0, (ulong)own % bytes));
}

// The address of the element at `row` and `column` from the coordinate, or null outside the region.
XE_HELPER __global void* xe_element(XE_REGION, int bytes, int row, int column) {
  long x = ((long)coord.x + column) * bytes, y = (long)coord.y + row;
  return x >= 0 && x < width && y >= 0 && y < height ? (__global uchar*)base + y * pitch + x : 0;
}

enum xe_read_kind { XE_read, XE_read_transform, XE_read_transpose };

// Reads `blocks` blocks of `rows` by `columns` that lie side by side. A lane gets all of one before any of the next.
//
// Each block, after any transposition, is dealt out by rows: a row as wide as the sub-group gives each lane one
// element, a narrower one leaves the remaining lanes to the next row, and a wider one gives a lane adjacent elements.
// The transform packs rows into words, earliest row lowest; in little-endian memory that is the plain order.
XE_HELPER void xe_block_read(uint ticket, XE_REGION, int bytes, int rows, int columns, int blocks,
                             enum xe_read_kind kind, __private void* own) {
  bool defined = xe_block_is_defined(ticket, XE_PASS_REGION, bytes, own), transpose = kind == XE_read_transpose;
  // The Data Center GPU Max checks bounds on whole words, so a last row with no partner is lost with the padding.
  if (defined && XE_EVEN_TRANSFORM && kind == XE_read_transform) {
    defined = XE_REQUIRE(TRANSFORM_HEIGHT, height % 2 == 0, height);
  }
  int lane = get_sub_group_local_id();
  // In a lane that made no call, `own` is not an address.
  if (ticket != XE_TICKET) return;
  int row_length = transpose ? rows : columns;
  int adjacent = (row_length + XE_BLOCK_LANES - 1) / XE_BLOCK_LANES;
  int per_lane = (rows * columns + XE_BLOCK_LANES - 1) / XE_BLOCK_LANES;
  for (int i = 0; i < per_lane; i++) {
    int position = (i / adjacent * XE_BLOCK_LANES + lane) * adjacent + i % adjacent;
    int row = transpose ? position % row_length : position / row_length;
    int column = transpose ? position / row_length : position % row_length;
    for (int block = 0; block < blocks; block++) {
      // A block of one row by eight columns leaves the data of the upper lanes undefined.
      uint value = XE_NAN;
      if (defined && row < rows) {
        __global void* element = xe_element(XE_PASS_REGION, bytes, row, block * columns + column);
        value = !element ? 0 : bytes == 2 ? *(__global ushort*)element : *(__global uint*)element;
      }
      if (bytes == 2) ((__private ushort*)own)[block * per_lane + i] = value;
      if (bytes == 4) ((__private uint*)own)[block * per_lane + i] = value;
    }
  }
}

// Writes a block of `rows` by 16 columns, one column from each lane.
XE_HELPER void xe_block_write(uint ticket, XE_REGION, int bytes, int rows, const __private void* own) {
  if (!xe_block_is_defined(ticket, XE_PASS_REGION, bytes, own)) return;
  for (int row = 0; row < rows; row++) {
    __global void* element = xe_element(XE_PASS_REGION, bytes, row, get_sub_group_local_id());
    if (element && bytes == 2) *(__global ushort*)element = ((const __private ushort*)own)[row];
    if (element && bytes == 4) *(__global uint*)element = ((const __private uint*)own)[row];
  }
}

#define XE_BLOCK_NAME(kind, bits, rows, columns, blocks)                       \
  intel_sub_group_2d_block_##kind##_##bits##b_##rows##r##columns##x##blocks##c

#define XE_READ(kind, Own, bits, rows, columns, blocks)                                             \
  XE_BUILTIN void XE_BLOCK_NAME(kind, bits, rows, columns, blocks)(XE_REGION, __private Own* own) { \
    xe_block_read(xe_ticket(), XE_PASS_REGION, bits / 8, rows, columns, blocks, XE_##kind, own);    \
  }

#define XE_PREFETCH(bits, rows, columns, blocks)                                    \
  XE_BUILTIN void XE_BLOCK_NAME(prefetch, bits, rows, columns, blocks)(XE_REGION) { \
    xe_block_is_defined(xe_ticket(), XE_PASS_REGION, bits / 8, 0);                  \
  }

#define XE_WRITE(Own, bits, rows)                                                          \
  XE_BUILTIN void XE_BLOCK_NAME(write, bits, rows, 16, 1)(XE_REGION, __private Own* own) { \
    xe_block_write(xe_ticket(), XE_PASS_REGION, bits / 8, rows, own);                      \
  }

// For 16 and 32 bits, the shapes that can be prefetched are those of the plain reads.
#define XE_READ_AND_PREFETCH(Own, bits, rows, columns, blocks)                             \
  XE_READ(read, Own, bits, rows, columns, blocks) XE_PREFETCH(bits, rows, columns, blocks)

#define XE_READS(rows)                          \
  XE_READ_AND_PREFETCH(ushort, 16, rows, 16, 1) \
  XE_READ_AND_PREFETCH(ushort, 16, rows, 16, 2) \
  XE_READ_AND_PREFETCH(uint, 32, rows, 8, 1)    \
  XE_READ_AND_PREFETCH(uint, 32, rows, 8, 2)    \
  XE_READ_AND_PREFETCH(uint, 32, rows, 16, 1)
XE_READS(1) XE_READS(2) XE_READS(4) XE_READS(8) XE_READS(16) XE_READS(32)

// Transposing 32 rows gives lane l rows 2l and 2l + 1 here, as specified. Intel's compiler hands over the loaded
// registers with no shuffle, which suggests rows l and l + 16 on a GPU, so a kernel should transpose 16 rows at a time.
#define XE_REARRANGING_READS(rows)               \
  XE_READ(read_transform, uint, 16, rows, 16, 1) \
  XE_READ(read_transform, uint, 16, rows, 16, 2) \
  XE_READ(read_transpose, uint, 32, rows, 8, 1)
XE_REARRANGING_READS(16) XE_REARRANGING_READS(32)

#define XE_WRITES(rows) XE_WRITE(ushort, 16, rows) XE_WRITE(uint, 32, rows)
XE_WRITES(1) XE_WRITES(2) XE_WRITES(4) XE_WRITES(8)

#endif

// ---- cl_intel_subgroup_local_block_io ----

// Component i of a lane's result is p[lane + i * lanes], at any sub-group size. Components from `count` on are unused.
XE_HELPER uint8 xe_local_read(uint ticket, const __local void* p, int bytes, int count) {
  uint8 values = XE_NAN;
  uint lane = get_sub_group_local_id(), lanes = get_max_sub_group_size();
  if (!xe_together(ticket, lanes)) return values;
  ulong address = (ulong)p, first = sub_group_broadcast(address, 0);
  bool defined = XE_REQUIRE(UNIFORM_LOCAL_POINTER, address == first, lane) &&
                 XE_REQUIRE(LOCAL_ALIGNMENT, address % 16 == 0, address % 16);
  if (!sub_group_all(defined)) return values;
  for (int i = 0; i < count; i++) {
    uint index = lane + i * lanes;
    values[i] = bytes == 2 ? ((const __local ushort*)p)[index] : ((const __local uint*)p)[index];
  }
  return values;
}

#define XE_LOCAL_READ(Element, m, count, first)                                               \
  XE_BUILTIN Element##m xe_local_read_##Element##m(const __local Element* p) {                \
    return convert_##Element##m(xe_local_read(xe_ticket(), p, sizeof(Element), count).first); \
  }

#define XE_LOCAL_READS(Element)           \
  XE_LOCAL_READ(Element, , 1, s0)         \
  XE_LOCAL_READ(Element, 2, 2, s01)       \
  XE_LOCAL_READ(Element, 4, 4, s0123)     \
  XE_LOCAL_READ(Element, 8, 8, s01234567)
XE_LOCAL_READS(uint) XE_LOCAL_READS(ushort)

// The CPU runtime has builtins of these names, which check nothing. Hiding them hides their global forms too.
#define intel_sub_group_block_read xe_local_read_uint
#define intel_sub_group_block_read2 xe_local_read_uint2
#define intel_sub_group_block_read4 xe_local_read_uint4
#define intel_sub_group_block_read8 xe_local_read_uint8
#define intel_sub_group_block_read_us xe_local_read_ushort
#define intel_sub_group_block_read_us2 xe_local_read_ushort2
#define intel_sub_group_block_read_us4 xe_local_read_ushort4
#define intel_sub_group_block_read_us8 xe_local_read_ushort8

// A kernel asks for the large register file by an annotation, which the CPU runtime's compiler crashes on.
#define annotate(text)
