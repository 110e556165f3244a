//! Checks the emulation of Intel's builtins against their specifications, with hand-written kernels on the CPU's
//! OpenCL runtime: the layouts, the edges of a region, and every rule broken alone.

use std::fmt::Write as _;
use std::sync::OnceLock;

use half::{bf16, f16};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::Target;
use crate::kernels::spirv::emulation::{OPTIONS, REPORT, REPORT_WORDS, describe, wrap};

const NAN: u32 = u32::MAX;

/// A context of our own on the device that the library emulates with.
fn cpu() -> Option<&'static Context> {
    static CONTEXT: OnceLock<Context> = OnceLock::new();
    let emulator = crate::skip::emulator()?;
    Some(CONTEXT.get_or_init(|| {
        let mut devices = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap().into_iter().map(Device::new);
        let device = devices.find(|device| device.name().is_ok_and(|name| name.trim() == emulator.name()));
        Context::from_device(&device.unwrap()).unwrap()
    }))
}

struct Emulated {
    context: &'static Context,
    program: Program,
}

impl Emulated {
    /// The program, or its build log. `KERNEL(lanes)` opens a kernel, in which `lane` is the sub-group's local id.
    fn build(context: &'static Context, target: Target, text: &str) -> Result<Self, String> {
        let text = format!(
            "#define KERNEL(lanes) __kernel __attribute__((intel_reqd_sub_group_size(lanes))) void
             #define lane get_sub_group_local_id()
             {text}"
        );
        Ok(Self { context, program: Program::create_and_build_from_source(context, &wrap(target, &text), OPTIONS)? })
    }

    fn new(target: Target, text: &str) -> Option<Self> {
        Some(Self::build(cpu()?, target, text).unwrap_or_else(|log| panic!("{log}")))
    }

    /// Runs one work-group of `items` on `arrays`, which it updates.
    fn launch(&self, name: &str, items: usize, arrays: &mut [&mut [u32]]) {
        let queue = CommandQueue::create_default(self.context, 0).unwrap();
        let kernel = Kernel::create(&self.program, name).unwrap();
        // SAFETY: each buffer is as long as its array, and the reads block. Every kernel here takes only global
        // pointers, and each test sizes the arrays for what its kernel touches.
        unsafe {
            let copy = |array: &mut &mut [u32]| {
                Buffer::<u32>::create(self.context, CL_MEM_COPY_HOST_PTR, array.len(), array.as_mut_ptr().cast())
            };
            let buffers: Vec<_> = arrays.iter_mut().map(copy).map(Result::unwrap).collect();
            let mut launch = ExecuteKernel::new(&kernel);
            for buffer in &buffers {
                launch.set_arg(buffer);
            }
            launch.set_global_work_size(items).set_local_work_size(items).enqueue_nd_range(&queue).unwrap();
            for (buffer, array) in buffers.iter().zip(arrays) {
                queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, array, &[]).unwrap();
            }
        }
    }

    fn report(&self) -> Option<String> {
        let mut words = [0; REPORT_WORDS];
        self.launch(REPORT, 1, &mut [&mut words]);
        describe(&words)
    }

    #[track_caller]
    fn assert_broke(&self, rule: &str, value: i32) {
        let report = self.report().unwrap_or_else(|| panic!("nothing was reported for \"{rule}\""));
        let names_value = report.split(' ').any(|word| word == value.to_string());
        assert!(report.contains(rule) && names_value, "expected \"{rule}\" and {value} in: {report}");
    }
}

fn pack(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

/// Each overload's rows, the suffix of its vector types, and those components of a vector of eight.
const OVERLOADS: [(usize, &str, &str); 4] = [(1, "", "s0"), (2, "2", "s01"), (4, "4", "s0123"), (8, "8", "s01234567")];

#[test]
fn a_matrix_mad_multiplies_in_the_specified_layout() {
    let a = |row: usize, k: usize| ((row * 16 + k) * 7 % 131) as f32 - 65.0;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as f32 - 128.0;
    let acc = |row: usize, column: usize| (row * 16 + column) as f32 + 0.5;
    for (target, lanes, a_type) in [(Target::Dg2, 8, "int"), (Target::Bmg, 16, "short")] {
        let mut text = format!("KERNEL({lanes}) mads(__global int8* a, __global int8* b, __global float8* d) {{");
        let calls: Vec<_> = ["bf16", "f16"].iter().flat_map(|format| OVERLOADS.map(|rows| (*format, rows))).collect();
        let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
        for (call, &(format, (rows, m, first))) in calls.iter().enumerate() {
            let i = format!("{call} * {lanes} + lane");
            let operands = format!("convert_{a_type}{m}(a[{i}].{first}), b[{i}], d[{i}].{first}");
            writeln!(text, "d[{i}].{first} = intel_sub_group_{format}_{format}_matrix_mad_k16({operands});").unwrap();
            let bits = |x| if format == "f16" { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() };
            for (lane, i) in (0..lanes).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
                a_words.push(match lanes {
                    8 => pack(bits(a(i, 2 * lane)), bits(a(i, 2 * lane + 1))),
                    _ => bits(a(i, lane)).into(),
                });
                b_words.push(pack(bits(b(2 * i, lane)), bits(b(2 * i + 1, lane))));
                d.push(acc(i, lane).to_bits());
                let product: f32 = (0..16).map(|k| a(i, k) * b(k, lane)).sum();
                expected.push(acc(i, lane) + if i < rows { product } else { 0.0 });
            }
        }
        let Some(program) = Emulated::new(target, &(text + "}")) else { return };
        program.launch("mads", lanes, &mut [&mut a_words, &mut b_words, &mut d]);
        assert_eq!(program.report(), None);
        assert_eq!(bytemuck::cast_slice::<_, f32>(&d), expected, "on {target}");
    }
}

#[test]
fn a_mad_of_bytes_has_the_specified_layout_in_every_mix_of_signs_and_wraps() {
    let a = |row: usize, k: usize| ((row * 32 + k) * 7 + 128) as u8;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as u8;
    let value = |format, byte: u8| if format == "i8" { i32::from(byte.cast_signed()) } else { byte.into() };
    let word =
        |bytes: &mut dyn DoubleEndedIterator<Item = u8>| bytes.rfold(0, |word, byte| word << 8 | u32::from(byte));
    for (target, lanes, a_type) in [(Target::Dg2, 8, "int"), (Target::Bmg, 16, "short")] {
        let mut text = format!("KERNEL({lanes}) mads(__global int8* a, __global int8* b, __global int8* d) {{");
        let mixes = [["i8", "i8"], ["i8", "u8"], ["u8", "i8"], ["u8", "u8"]];
        let calls = mixes.into_iter().flat_map(|mix| OVERLOADS.map(|rows| (mix, rows)));
        let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
        for (call, ([left, right], (rows, m, first))) in calls.enumerate() {
            let (i, [u, v]) =
                (format!("{call} * {lanes} + lane"), [left, right].map(|name| name.trim_matches(['i', '8'])));
            let operands = format!("convert_{u}{a_type}{m}(a[{i}].{first}), as_{v}int8(b[{i}]), d[{i}].{first}");
            writeln!(text, "d[{i}].{first} = intel_sub_group_{left}_{right}_matrix_mad_k32({operands});").unwrap();
            for (lane, i) in (0..lanes).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
                a_words.push(word(&mut (0..32 / lanes).map(|k| a(i, 32 / lanes * lane + k))));
                b_words.push(word(&mut (0..4).map(|k| b(4 * i + k, lane))));
                let acc = i32::MAX.cast_unsigned() - (16 * i + lane) as u32;
                let product: i32 = (0..32).map(|k| value(left, a(i, k)) * value(right, b(k, lane))).sum();
                d.push(acc);
                expected.push(acc.wrapping_add_signed(if i < rows { product } else { 0 }));
            }
        }
        let Some(program) = Emulated::new(target, &(text + "}")) else { return };
        program.launch("mads", lanes, &mut [&mut a_words, &mut b_words, &mut d]);
        assert_eq!((program.report(), d), (None, expected), "on {target}");
    }
}

#[test]
fn a_tf32_mad_has_the_specified_layout_and_uses_ten_bits_of_each_mantissa() {
    const UNUSED: u32 = 0x1fff;
    let a = |row: usize, k: usize| ((row * 8 + k) * 31 % 2039) as f32 - 2047.0;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as f32 + 1.0;
    let mut text = "KERNEL(16) mads(__global float4* a, __global float8* b, __global float8* d) {".to_owned();
    let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
    for (call, (rows, _, first)) in OVERLOADS.into_iter().enumerate() {
        let (i, pairs) = (format!("{call} * 16 + lane"), &first[..=rows.div_ceil(2)]);
        let operands = format!("a[{i}].{pairs}, b[{i}], d[{i}].{first}");
        writeln!(text, "d[{i}].{first} = intel_sub_group_tf32_tf32_matrix_mad_k8({operands});").unwrap();
        for (lane, i) in (0..16).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
            a_words.extend((i < 4).then(|| a(2 * i + lane / 8, lane % 8).to_bits() | UNUSED));
            b_words.push(b(i, lane).to_bits() | UNUSED);
            d.push(((16 * i + lane) as f32).to_bits());
            expected
                .push((16 * i + lane) as f32 + (0..8).filter(|_| i < rows).map(|k| a(i, k) * b(k, lane)).sum::<f32>());
        }
    }
    let Some(program) = Emulated::new(Target::Bmg, &(text + "}")) else { return };
    program.launch("mads", 16, &mut [&mut a_words, &mut b_words, &mut d]);
    assert_eq!((program.report(), bytemuck::cast_slice::<_, f32>(&d)), (None, &expected[..]));
}

// The region of the block tests, in bytes and rows. Memory goes on to the right of it and below it.
const WIDTH: i32 = 136;
const PITCH: i32 = 160;
const HEIGHT: i32 = 40;

/// Memory in which no two 16-bit values are equal, and none is zero.
fn numbered_memory() -> Vec<u32> {
    (0..((HEIGHT + 8) * PITCH / 4) as u16).map(|i| pack(2 * i + 1, 2 * i + 2)).collect()
}

/// The bytes of the element at `row` and `column`, if it is in the region.
fn place(bits: i32, row: i32, column: i32) -> Option<std::ops::Range<usize>> {
    let inside = (0..HEIGHT).contains(&row) && (0..WIDTH * 8 / bits).contains(&column);
    inside.then(|| (row * PITCH + column * bits / 8) as usize).map(|start| start..start + bits as usize / 8)
}

/// Coordinates that put a block inside the region, across each of its edges, and far outside.
fn coordinates(bits: i32) -> [[i32; 2]; 6] {
    let columns = WIDTH * 8 / bits;
    [[2, 3], [-6, 0], [0, -3], [columns - 6, 1], [4, HEIGHT - 3], [i32::MAX - 1, i32::MIN]]
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    kind: &'static str,
    bits: i32,
    rows: i32,
    columns: i32,
    blocks: i32,
}

impl Shape {
    fn reads() -> Vec<Self> {
        let families: [(_, _, &[i32], _, &[i32]); 5] = [
            ("read", 16, &[1, 2, 4, 8, 16, 32], 16, &[1, 2]),
            ("read", 32, &[1, 2, 4, 8, 16, 32], 16, &[1]),
            ("read", 32, &[1, 2, 4, 8, 16, 32], 8, &[1, 2]),
            ("read_transform", 16, &[16, 32], 16, &[1, 2]),
            ("read_transpose", 32, &[16, 32], 8, &[1]),
        ];
        let mut shapes = vec![];
        for (kind, bits, heights, columns, counts) in families {
            for &rows in heights {
                shapes.extend(counts.iter().map(|&blocks| Self { kind, bits, rows, columns, blocks }));
            }
        }
        shapes
    }

    fn builtin(self) -> String {
        let Self { kind, bits, rows, columns, blocks } = self;
        format!("intel_sub_group_2d_block_{kind}_{bits}b_{rows}r{columns}x{blocks}c")
    }

    /// The type of a lane's array.
    fn own(self) -> &'static str {
        if self.bits == 16 && self.kind != "read_transform" { "ushort" } else { "uint" }
    }

    /// What `lane` gets of one block whose element at a row and a column is `at`.
    fn share(self, lane: i32, at: impl Fn(i32, i32) -> u32) -> Vec<u32> {
        match (self.kind, self.rows, self.columns) {
            ("read", rows, 16) => (0..rows).map(|row| at(row, lane)).collect(),
            ("read", 1, 8) => vec![if lane < 8 { at(0, lane) } else { NAN }],
            ("read", rows, 8) => (lane / 8..rows).step_by(2).map(|row| at(row, lane % 8)).collect(),
            ("read_transform", rows, _) => {
                (0..rows).step_by(2).map(|row| at(row, lane) | at(row + 1, lane) << 16).collect()
            }
            ("read_transpose", 16, _) => (0..8).map(|column| at(lane, column)).collect(),
            ("read_transpose", 32, _) => (0..8).flat_map(|i| [at(2 * lane, i), at(2 * lane + 1, i)]).collect(),
            _ => unreachable!("{self:?} is no read"),
        }
    }
}

#[test]
fn every_block_read_has_the_specified_layout_and_gives_zero_out_of_bounds() {
    const UNTOUCHED: u32 = 0xabcd;
    const SLOTS: usize = 65;
    let shapes = Shape::reads();
    let mut text = "KERNEL(16) reads(__global void* memory, __global int* args, __global uint* out) {".to_owned();
    let region = format!("memory, {WIDTH}, {HEIGHT}, {PITCH}, vload2(0, args + 1)");
    for (index, shape) in shapes.iter().enumerate() {
        let prefetch = Shape { kind: "prefetch", ..*shape }.builtin();
        let prefetch = if shape.kind == "read" { format!("{prefetch}({region});") } else { String::new() };
        let (own, read) = (shape.own(), shape.builtin());
        writeln!(
            text,
            "if (args[0] == {index}) {{
               {own} own[{SLOTS}];
               for (int i = 0; i < {SLOTS}; i++) own[i] = {UNTOUCHED};
               {prefetch} {read}({region}, own);
               for (int i = 0; i < {SLOTS}; i++) out[lane * {SLOTS} + i] = own[i];
             }}"
        )
        .unwrap();
    }
    let Some(program) = Emulated::new(Target::Bmg, &(text + "}")) else { return };
    let mut memory = numbered_memory();
    for (shape, index) in shapes.iter().zip(0..) {
        for [x, y] in coordinates(shape.bits) {
            let mut out = [0; 16 * SLOTS];
            program.launch("reads", 16, &mut [&mut memory, &mut [index, x as u32, y as u32], &mut out]);
            let element = |row: i32, column: i32| {
                let place = place(shape.bits, y + row, x.saturating_add(column)).unwrap_or_default();
                let bytes: &[u8] = &bytemuck::cast_slice(&memory)[place];
                bytes.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
            };
            for (got, lane) in out.chunks(SLOTS).zip(0..) {
                let share = |block| shape.share(lane, |row, column| element(row, block * shape.columns + column));
                let mut expected: Vec<_> = (0..shape.blocks).flat_map(share).collect();
                expected.resize(SLOTS, UNTOUCHED);
                assert_eq!(got, expected, "lane {lane} of {} at ({x}, {y})", shape.builtin());
            }
        }
    }
    assert_eq!(program.report(), None);
}

#[test]
fn every_block_write_stores_a_column_per_lane_and_drops_what_is_out_of_bounds() {
    let write = |bits| [1, 2, 4, 8].map(|rows| Shape { kind: "write", bits, rows, columns: 16, blocks: 1 });
    let shapes = [write(16), write(32)].concat();
    let mut text = "KERNEL(16) writes(__global void* memory, __global int* args) {".to_owned();
    for (index, shape) in shapes.iter().enumerate() {
        let (own, write) = (shape.own(), shape.builtin());
        writeln!(
            text,
            "if (args[0] == {index}) {{
               {own} own[8];
               for (int row = 0; row < 8; row++) own[row] = 0xfedcba00u + row * 16 + lane;
               {write}(memory, {WIDTH}, {HEIGHT}, {PITCH}, vload2(0, args + 1), own);
             }}"
        )
        .unwrap();
    }
    let Some(program) = Emulated::new(Target::Pvc, &(text + "}")) else { return };
    for (shape, index) in shapes.iter().zip(0..) {
        for [x, y] in coordinates(shape.bits) {
            let (mut memory, mut expected) = (numbered_memory(), numbered_memory());
            program.launch("writes", 16, &mut [&mut memory, &mut [index, x as u32, y as u32]]);
            for (row, lane) in (0..shape.rows).flat_map(|row| (0..16).map(move |lane| (row, lane))) {
                let place = place(shape.bits, y + row, x.saturating_add(lane)).unwrap_or_default();
                let value = (0xfedc_ba00 + (row * 16 + lane) as u32).to_le_bytes();
                bytemuck::cast_slice_mut(&mut expected)[place.clone()].copy_from_slice(&value[..place.len()]);
            }
            assert!(memory == expected, "{} at ({x}, {y})", shape.builtin());
        }
    }
    assert_eq!(program.report(), None);
}

/// One lane's arguments to a block operation. `base` and `own` are byte offsets into aligned memory.
#[derive(Clone, Copy)]
struct Arguments {
    base: i32,
    width: i32,
    height: i32,
    pitch: i32,
    x: i32,
    y: i32,
    own: i32,
}

#[test]
fn each_block_rule_broken_alone_is_reported_and_touches_no_memory() {
    let text = "
        #define ARG(i) args[lane * 7 + i]
        #define REGION memory + ARG(0), ARG(1), ARG(2), ARG(3), (int2)(ARG(4), ARG(5))
        #define OWN (__private ushort*)((__private uchar*)words + ARG(6))
        #define OPERATION(name) KERNEL(16) name(__global uchar* memory, __global int* args, __global uint* out)
        OPERATION(read) {
          uint words[2] = {0};
          intel_sub_group_2d_block_read_16b_1r16x1c(REGION, OWN);
          out[lane] = *OWN;
        }
        OPERATION(write) {
          uint words[2] = {0};
          intel_sub_group_2d_block_write_16b_1r16x1c(REGION, OWN);
        }
        OPERATION(fetch) { intel_sub_group_2d_block_prefetch_16b_1r16x1c(REGION); }";
    let Some(program) = Emulated::new(Target::Lnl, text) else { return };
    // Lane 3 takes `odd` and the others `most`. Tells whether memory was left alone, and whether only NaN was read.
    let run = |operation: &str, most: Arguments, odd: Arguments| {
        let lanes = (0..16).map(|lane| if lane == 3 { odd } else { most });
        let words = lanes.flat_map(|it| [it.base, it.width, it.height, it.pitch, it.x, it.y, it.own]);
        let mut args: Vec<_> = words.map(i32::cast_unsigned).collect();
        let (mut memory, mut out) = (numbered_memory(), [0; 16]);
        program.launch(operation, 16, &mut [&mut memory, &mut args, &mut out]);
        (memory == numbered_memory(), out == [0xffff; 16])
    };

    const MOST: i32 = 1 << 24;
    let good = Arguments { base: 64, width: 64, height: 1, pitch: 80, x: 2, y: 0, own: 2 };
    let everywhere = [
        (Arguments { base: 96, ..good }, "aligned to 64", 32),
        (Arguments { width: 60, ..good }, "width must be from", 60),
        (Arguments { width: MOST + 4, pitch: MOST + 16, ..good }, "width must be from", MOST + 4),
        (Arguments { width: 66, ..good }, "width must be a multiple", 66),
        (Arguments { height: 0, ..good }, "height must be from", 0),
        (Arguments { height: MOST + 1, ..good }, "height must be from", MOST + 1),
        (Arguments { pitch: 48, ..good }, "pitch must be from", 48),
        (Arguments { pitch: MOST + 16, ..good }, "pitch must be from", MOST + 16),
        (Arguments { pitch: 72, ..good }, "pitch must be a multiple", 72),
        (Arguments { x: 1, ..good }, "x coordinate", 1),
        (Arguments { x: -3, ..good }, "x coordinate", -3),
    ];
    let in_one_lane = [
        (Arguments { base: 128, ..good }, "base address must be uniform", 3),
        (Arguments { width: 68, ..good }, "width must be uniform", 3),
        (Arguments { height: 2, ..good }, "height must be uniform", 3),
        (Arguments { pitch: 96, ..good }, "pitch must be uniform", 3),
        (Arguments { x: 4, ..good }, "coordinate must be uniform", 3),
        (Arguments { y: 1, ..good }, "coordinate must be uniform", 3),
    ];
    for operation in ["read", "write", "fetch"] {
        let largest = Arguments { width: MOST, height: MOST, pitch: MOST, ..good };
        for allowed in [good, Arguments { pitch: 64, ..good }, largest] {
            assert_eq!(run(operation, allowed, allowed), (operation != "write", false));
            assert_eq!(program.report(), None);
        }
        let mut cases: Vec<_> = everywhere.iter().map(|case| (case.0, *case)).collect();
        cases.extend(in_one_lane.map(|case| (good, case)));
        if operation != "fetch" {
            cases.push((good, (Arguments { own: 1, ..good }, "private array", 1)));
        }
        for (most, (odd, rule, value)) in cases {
            assert_eq!(run(operation, most, odd), (true, operation == "read"), "{operation}: {rule}");
            program.assert_broke(rule, value);
        }
    }
}

/// Reads `words[args[1 + lane]..]`, counted in `uint`, with the builtin that `args[0]` picks.
fn local_reads(lanes: usize) -> String {
    format!(
        "KERNEL({lanes}) reads(__global uint* memory, __global uint* args, __global uint8* out) {{
           __local uint4 storage[64];
           __local uint* words = (__local uint*)storage;
           for (uint i = lane; i < 256; i += {lanes}) words[i] = memory[i];
           barrier(CLK_LOCAL_MEM_FENCE);
           const __local uint* p = words + args[1 + lane];
           const __local ushort* q = (const __local ushort*)p;
           if (args[0] == 0) out[lane].s0 = intel_sub_group_block_read(p);
           if (args[0] == 1) out[lane].s01 = intel_sub_group_block_read2(p);
           if (args[0] == 2) out[lane].s0123 = intel_sub_group_block_read4(p);
           if (args[0] == 3) out[lane] = intel_sub_group_block_read8(p);
           if (args[0] == 4) out[lane].s0 = intel_sub_group_block_read_us(q);
           if (args[0] == 5) out[lane].s01 = convert_uint2(intel_sub_group_block_read_us2(q));
           if (args[0] == 6) out[lane].s0123 = convert_uint4(intel_sub_group_block_read_us4(q));
           if (args[0] == 7) out[lane] = convert_uint8(intel_sub_group_block_read_us8(q));
         }}"
    )
}

#[test]
fn a_local_block_read_strides_by_the_sub_group_size() {
    for lanes in [8, 16] {
        let Some(program) = Emulated::new(Target::Dg2, &local_reads(lanes)) else { return };
        let mut memory = numbered_memory();
        for builtin in 0..8 {
            let (mut args, mut out) = ([vec![builtin], vec![4; lanes]].concat(), vec![0; 8 * lanes]);
            program.launch("reads", lanes, &mut [&mut memory, &mut args, &mut out]);
            let halves: &[u16] = bytemuck::cast_slice(&memory[4..]);
            let at = |index: usize| if builtin < 4 { memory[4 + index] } else { halves[index].into() };
            for (lane, got) in out.chunks(8).enumerate() {
                let expected: Vec<_> = (0..1 << (builtin % 4)).map(|i| at(lane + i * lanes)).collect();
                assert_eq!(got[..expected.len()], expected, "lane {lane} of {lanes}, builtin {builtin}");
            }
        }
        assert_eq!(program.report(), None);
    }
}

#[test]
fn a_local_block_read_needs_one_aligned_pointer_and_the_first_broken_rule_wins() {
    let Some(program) = Emulated::new(Target::ArlH, &local_reads(8)) else { return };
    let read_gives_nan = |offsets: [u32; 8]| {
        let (mut args, mut out) = ([&[3], &offsets[..]].concat(), [0; 64]);
        program.launch("reads", 8, &mut [&mut numbered_memory(), &mut args, &mut out]);
        assert_eq!(out, [NAN; 64]);
    };
    read_gives_nan([0, 0, 0, 0, 0, 4, 0, 0]);
    program.assert_broke("pointer must be uniform", 5);

    read_gives_nan([2; 8]);
    read_gives_nan([0, 0, 0, 0, 0, 4, 0, 0]);
    program.assert_broke("aligned to 16", 8);
    assert_eq!(program.report(), None, "a report clears the record");
}

#[test]
fn every_family_needs_a_whole_sub_group_of_the_right_size() {
    let families = [
        ("mad", "value = as_uint(intel_sub_group_f16_f16_matrix_mad_k16((short)0, (int8)0, 0.0f))"),
        ("block", "intel_sub_group_2d_block_read_32b_1r16x1c(out, 64, 1, 64, (int2)(0, 1), &value)"),
        ("local", "value = intel_sub_group_block_read((const __local uint*)zeros)"),
    ];
    let kernel = |(family, call): (&str, &str), lanes: u32| {
        format!(
            "KERNEL({lanes}) {family}_{lanes}(__global uint* out, __global uint* callers) {{
               __local uint4 zeros[16];
               zeros[lane] = 0;
               barrier(CLK_LOCAL_MEM_FENCE);
               uint value = 1;
               if (*callers >> lane & 1) {call};
               out[lane] = value;
             }}\n"
        )
    };
    let text: String = families.iter().flat_map(|&family| [kernel(family, 8), kernel(family, 16)]).collect();
    let Some(program) = Emulated::new(Target::Ptl, &text) else { return };
    for (family, _) in families {
        let run = |lanes: u32, items: usize, callers: u32| {
            let mut out = [2; 16];
            program.launch(&format!("{family}_{lanes}"), items, &mut [&mut out, &mut [callers]]);
            out
        };
        assert_eq!((run(16, 16, 0xffff), program.report()), ([0; 16], None), "{family}");

        assert_eq!(run(16, 12, 0xffff)[..12], [NAN; 12], "{family}");
        program.assert_broke("full sub-group", 12);
        for callers in [0x001f, 0xffe0] {
            run(16, 16, callers);
            program.assert_broke("diverged", 5);
        }
        if family != "local" {
            assert_eq!(run(8, 8, 0xffff)[..8], [NAN; 8], "{family}");
            program.assert_broke("sub-group size", 8);
        }
    }
}

#[test]
fn sub_groups_may_take_different_paths_beside_kernels_that_use_none() {
    let text = "
        __kernel void plain(__global uint* out) { out[get_global_id(0)] = get_global_id(0); }
        KERNEL(8) uneven(__global float* out) {
          float sum = lane;
          int ones = 0x3f803f80;
          for (uint i = 0; i < get_sub_group_id(); i++) {
            sum = intel_sub_group_bf16_bf16_matrix_mad_k16(ones, (int8)ones, sum);
          }
          barrier(CLK_LOCAL_MEM_FENCE);
          out[get_local_id(0)] = intel_sub_group_shuffle_xor(sum, 5u);
        }";
    let Some(program) = Emulated::new(Target::Dg2, text) else { return };
    let mut out = [0; 32];
    program.launch("plain", 32, &mut [&mut out]);
    assert_eq!(out, std::array::from_fn(|item| item as u32));
    program.launch("uneven", 32, &mut [&mut out]);
    assert_eq!(out.map(f32::from_bits), std::array::from_fn(|item| (item / 8 * 16 + ((item % 8) ^ 5)) as f32));
    assert_eq!(program.report(), None);
}

#[test]
fn a_builtin_that_the_chip_or_the_specification_lacks_does_not_build() {
    let Some(context) = cpu() else { return };
    let mad = |a: &str, m: &str| format!("intel_sub_group_bf16_bf16_matrix_mad_k16(({a}{m})0, (int8)0, (float{m})0)");
    let block = |name: &str| format!("intel_sub_group_2d_block_{name}(memory, 64, 1, 64, (int2)0, own)");
    let cases = [
        (Target::Dg2, mad("short", ""), "other sub-group size"),
        (Target::Dg2, mad("short", "8"), "other sub-group size"),
        (Target::Bmg, mad("int", ""), "other sub-group size"),
        (Target::Bmg, mad("int", "8"), "other sub-group size"),
        (Target::Mtl, mad("int", "8"), "undeclared"),
        (Target::Bmg, "intel_sub_group_u8_i8_matrix_mad_k32(0u, (int8)0, 0)".into(), "other sub-group size"),
        (Target::Dg2, "intel_sub_group_tf32_tf32_matrix_mad_k8(0.0f, (float8)0, 0.0f)".into(), "undeclared"),
        (Target::Dg2, block("read_32b_8r16x1c"), "undeclared"),
        (Target::Bmg, block("read_32b_8r16x2c"), "undeclared"),
        (Target::Bmg, block("read_transform_16b_8r16x1c"), "undeclared"),
        (Target::Bmg, block("read_transpose_32b_8r8x1c"), "undeclared"),
        (Target::Bmg, block("write_32b_16r16x1c"), "undeclared"),
    ];
    for (target, call, complaint) in cases {
        let text = format!("__kernel void lacking(__global void* memory) {{ uint own[16]; {call}; }}");
        let log = Emulated::build(context, target, &text).err().unwrap_or_else(|| panic!("{call} builds on {target}"));
        assert!(log.contains(complaint), "{call} on {target}: {log}");
    }
}

#[test]
fn a_damaged_report_is_not_taken_for_a_clean_one() {
    for words in [&[][..], &[0], &[1000, 0]] {
        assert!(describe(words).is_some_and(|report| report.contains("damaged")), "{words:?}");
    }
}
