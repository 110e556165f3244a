//! Intel's matrix engines: a sub-group multiplies 8 rows by as many columns as it has lanes, 32 bytes deep, from
//! registers.
//!
//! In the accumulator and in B a lane is a column, and B's components are the words of its K. In the accumulator and in
//! A a component is a row, and the lanes share the 32 bytes of A's row in order. For tf32, whose elements are too wide
//! for that, each half of the sub-group holds every other row.

use super::builtins::{FLOAT8, INT4, INT8, SHORT8, compute};
use super::chips::Xe;
use crate::ir::{self, Type, Value, Variable};
use crate::problem::{Chip, Config, DType, MmaKind, Precision, Product, Swizzle};
use crate::tile::needs::{whole_blocks, whole_pairs};
use crate::tile::{
    Accumulator, CopyDescriptor, Fragment, Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements,
    SharedLayout, Spec, StridedGroup, Team, WARP, need, tiling,
};

/// The rows of one instruction, and the bytes of each.
pub const ROWS: u32 = 8;
pub const ROW_BYTES: u32 = 32;

/// A sub-group's operands for [`depth`] of K: one vector for every 8 rows, and one for every `lanes` columns.
pub type Slice = [Vec<Value>; 2];

/// A stage as DPAS wants it: the slice that starts at a given K of the step. It may be loaded only when asked for.
pub type Slices = Box<dyn Fn(u32) -> Slice>;

/// The tiles that are tried, with K for 16-bit elements. The first is sycl-tla's default; flat ones suit a small M.
#[rustfmt::skip]
const TILES: &[[u32; 3]] = &[
    [256, 256, 32], [256, 128, 32], [128, 256, 32], [128, 128, 32], [64, 128, 32], [64, 64, 32], [32, 128, 32],
    [32, 64, 32], [32, 32, 32], [16, 64, 64], [8, 64, 64], [16, 16, 16],
];
const WIDE_TILES: &[[u32; 3]] = &[[64, 256, 32], [32, 512, 32], [16, 1024, 32]];

struct Dpas<'s>(pub &'s Spec);

pub fn slice_registers(spec: &Spec) -> u32 {
    spec.warp_tile().iter().sum::<u32>() * ROW_BYTES / 4 / spec.lanes
}

impl MmaKind {
    /// Intel's matrix engines.
    pub const DPAS: Self = Self("dpas");
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::DPAS
    }

    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements> {
        use DType::*;
        let xe = Xe::of(chip.target).filter(|xe| xe.matrix_lanes.is_some())?;
        let exists = matches!(dtype, Bf16 | F16 | I8 | U8 | Ci8 | Cu8) || (dtype == F32 && xe.tf32);
        Some(Requirements {
            even_k: xe.needs_even_transform(),
            ..Requirements::tensor_core(dtype, precision).filter(|_| exists)?
        })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        let Config { teams, swizzle, pad, .. } = spec.config;
        need!(Mechanism, teams == 1, "mma=dpas has one team in a block, not teams={teams}: use teams=1");
        need!(
            Mechanism,
            swizzle == Swizzle::NONE && pad == 0,
            "mma=dpas has layouts of its own, so swizzle={swizzle} and pad={pad} must both be 0"
        );
        whole_blocks(spec, [ROWS, spec.lanes, span(spec)])?;
        whole_pairs(spec, coverage(spec))?;
        Ok(spec.accumulators() + if spec.dtype().is_complex() { 2 * slice_registers(spec) } else { 0 })
    }

    fn tiles(&self, spec: &Spec, _: &Chip, _: &Product) -> Vec<[u32; 3]> {
        tiling::for_type(spec, tiling::listed(spec, TILES, WIDE_TILES))
    }

    fn warps(&self, spec: &Spec, _: &Chip, tile: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        vec![tiling::share_out(spec, tile, coverage(spec), tiling::fitting_positions(spec))]
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        ([32, 64 / registers.min(2), 64 / bytes], [registers.clamp(2, 4), 2])
    }

    fn lanes(&self, chip: &Chip) -> u32 {
        Xe::of(chip.target).and_then(|xe| xe.matrix_lanes).unwrap_or(WARP)
    }

    fn reads(&self, _: &CopyDescriptor) -> bool {
        true
    }

    fn shared_layout(&self) -> SharedLayout {
        SharedLayout::Own
    }

    fn is_offered(&self, chip: &Chip, dtypes: [DType; 2]) -> bool {
        dtypes[0] != DType::F32 || chip.tf32_mma
    }
}

impl MmaInstruction<Slices> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<Slices> + 'f> {
        Box::new(Dpas(frame.spec))
    }
}

pub fn depth(spec: &Spec) -> u32 {
    ROW_BYTES / spec.dtype().bytes()
}

/// The K of one instruction. Two complex slices make one of real parts and one of imaginary parts.
fn span(spec: &Spec) -> u32 {
    depth(spec) * spec.dtype().parts()
}

/// The rows or columns that one of a slice's vectors covers, for each operand.
pub fn coverage(spec: &Spec) -> [u32; 2] {
    [ROWS, spec.lanes]
}

/// The OpenCL type of a slice's vectors, for each operand.
pub fn vectors(spec: &Spec) -> [Type; 2] {
    match (spec.dtype(), spec.lanes) {
        (DType::F32, _) => [INT4, INT8],
        (_, 16) => [SHORT8, INT8],
        _ => [INT8; 2],
    }
}

struct SubGroup<'s> {
    spec: &'s Spec,
    origin: [Value; 2],
    /// For every 8 rows and every `lanes` columns, a vector of each accumulator.
    sums: Vec<Vec<Vec<Variable>>>,
}

impl Mma<Slices> for Dpas<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<Slices> + '_> {
        let Self(spec) = self;
        let (extents, ty) = (spec.warp_tile(), if spec.dtype().is_integer() { INT8 } else { FLOAT8 });
        let [row, column] = team.warp_origin(spec.config.warps, extents);
        let block = |_| (0..spec.terms().accumulators()).map(|_| Variable::new(compute(ty, "0"))).collect();
        let strip = |_| (0..extents[1] / team.lanes).map(block).collect();
        Box::new(SubGroup {
            spec,
            origin: [row, column + team.lane],
            sums: (0..extents[0] / ROWS).map(strip).collect(),
        })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        StridedGroup::grid([1, self.0.lanes])
    }
}

impl Accumulator<Slices> for SubGroup<'_> {
    fn multiply(&self, stage: &Slices) {
        let spec = self.spec;
        for k in (0..spec.config.tile[2]).step_by(span(spec) as usize) {
            let slices: Vec<_> = (0..spec.dtype().parts()).map(|index| stage(k + index * depth(spec))).collect();
            let parts = |side: usize, index: usize| match &slices[..] {
                [first, second] => deinterleave([first[side][index], second[side][index]]).into(),
                _ => vec![slices[0][side][index]],
            };
            let a: Vec<_> = (0..self.sums.len()).map(|strip| parts(0, strip)).collect();
            // The engine keeps B from one instruction to the next if it is the same.
            for column in 0..self.sums[0].len() {
                let b = parts(1, column);
                for term in spec.terms().all() {
                    for (strip, a) in self.sums.iter().zip(&a) {
                        let sum = strip[column][term.accumulator];
                        sum.set(multiply_add(spec, [a[term.parts[0]], b[term.parts[1]]], sum.get()));
                    }
                }
            }
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        let (spec, mut offsets, mut elements) = (self.spec, Vec::new(), Vec::new());
        let ty = if spec.dtype().is_integer() { Type::I32 } else { Type::F32 };
        for (strip, blocks) in (0..).zip(&self.sums) {
            for row in 0..ROWS {
                for (column, sums) in (0..).zip(blocks) {
                    let component =
                        |sum| compute(ty, format_args!("{sum}.s{row}")).bitcast(ir::holder(spec.accumulator_type()));
                    offsets.push([strip * ROWS + row, column * spec.lanes]);
                    elements.push(spec.terms().finish(&sums.iter().map(component).collect::<Vec<_>>()));
                }
            }
        }
        Fragment::places(self.origin, offsets).parts(elements.into_iter())
    }
}

/// Two vectors of complex bytes as one of real parts and one of imaginary parts. Each pair of bytes takes one from
/// either vector, so K has the same order in shorts as in words.
fn deinterleave([first, second]: [Value; 2]) -> [Value; 2] {
    let (ty, unsigned) = (first.ty, if first.ty == SHORT8 { "ushort8" } else { "uint8" });
    let Type::Native(name) = ty else { unreachable!("a slice holds vectors") };
    let (odd, [x, y]) =
        (if ty == SHORT8 { 0xff00 } else { 0xff00_ff00_u32 }, [first, second].map(|x| format!("as_{unsigned}({x})")));
    [format!("{x}, {y} << 8"), format!("{x} >> 8, {y}")]
        .map(|bytes| compute(ty, format_args!("as_{name}(bitselect({bytes}, ({unsigned})({odd:#x}u)))")))
}

fn multiply_add(spec: &Spec, operands: [Value; 2], sum: Value) -> Value {
    let [(left, a), (right, b)] = [0, 1].map(|side| {
        let (operand, part) = (operands[side], spec.dtypes()[side].part());
        let Type::Native(vector) = operand.ty else { unreachable!("a slice holds vectors") };
        match part {
            DType::F32 => ("tf32".into(), format!("as_{}({operand})", vector.replace("int", "float"))),
            DType::U8 => (part.to_string(), format!("as_u{vector}({operand})")),
            _ => (part.to_string(), operand.to_string()),
        }
    });
    compute(sum.ty, format_args!("intel_sub_group_{left}_{right}_matrix_mad_k{}({a}, {b}, {sum})", span(spec)))
}
