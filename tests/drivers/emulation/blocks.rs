//! 2D block reads and writes: their layouts, the edges of a region, and each rule broken alone.

use std::fmt::Write as _;

use super::{Emulated, NAN, pack};
use anygemm::Target;

// The region of the block tests, in bytes and rows. Memory goes on to the right of it and below it.
const WIDTH: i32 = 136;
const PITCH: i32 = 160;
const HEIGHT: i32 = 40;

/// Memory in which no two 16-bit values are equal, and none is zero.
pub(super) fn numbered_memory() -> Vec<u32> {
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

#[test]
fn a_transforming_read_of_an_odd_height_is_reported_on_pvc_alone() {
    let text = "KERNEL(16) pairs(__global void* memory, __global int* height, __global uint* out) {
          uint own[8];
          intel_sub_group_2d_block_read_transform_16b_16r16x1c(memory, 64, *height, 64, (int2)0, own);
          out[lane] = own[1];
        }";
    for target in [Target::Pvc, Target::Bmg] {
        let Some(program) = Emulated::new(target, text) else { return };
        // The third and fourth rows of the first column.
        let read = |height| {
            let mut out = [0; 16];
            program.launch("pairs", 16, &mut [&mut numbered_memory(), &mut [height], &mut out]);
            out[0]
        };
        assert_eq!((read(4), program.report()), (pack(65, 97), None));
        if target == Target::Pvc {
            assert_eq!(read(3), NAN);
            program.assert_broke("even height", 3);
        } else {
            assert_eq!((read(3), program.report()), (pack(65, 0), None));
        }
    }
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

    const LIMIT: i32 = 1 << 24;
    let good = Arguments { base: 64, width: 64, height: 1, pitch: 80, x: 2, y: 0, own: 2 };
    let everywhere = [
        (Arguments { base: 96, ..good }, "aligned to 64", 32),
        (Arguments { width: 60, ..good }, "width must be from", 60),
        (Arguments { width: LIMIT, pitch: LIMIT, ..good }, "width must be from", LIMIT),
        (Arguments { width: 66, ..good }, "width must be a multiple", 66),
        (Arguments { height: 0, ..good }, "height must be from", 0),
        (Arguments { height: LIMIT, ..good }, "height must be from", LIMIT),
        (Arguments { pitch: 48, ..good }, "pitch must be from", 48),
        (Arguments { pitch: LIMIT, ..good }, "pitch must be from", LIMIT),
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
        let largest = Arguments { width: LIMIT - 16, height: LIMIT - 1, pitch: LIMIT - 16, ..good };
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
