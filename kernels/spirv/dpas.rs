//! Intel's matrix engines: a sub-group multiplies 8 rows by as many columns as it has lanes, 32 bytes deep, from
//! registers.
//!
//! In the sum and in B a lane is a column, and B's components are the words of its K. In the sum and in A a component
//! is a row, and the lanes share the 32 bytes of A's row in order. For tf32, whose elements are too wide for that, each
//! half of the sub-group holds every other row.

use super::builtins::{FLOAT8, INT4, INT8, SHORT8, compute};
use crate::kernels::DType;
use crate::kernels::backend::{Comb, Mma, Sum, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::ir::{self, Type, Value, Variable};
use crate::kernels::needs::{Rejection, need, whole_blocks, whole_pairs};
use crate::kernels::plan::{Config, Swizzle};
use crate::kernels::spec::Spec;

/// The rows of one instruction, and the bytes of each.
pub const ROWS: u32 = 8;
pub const ROW_BYTES: u32 = 32;

/// A sub-group's operands for [`depth`] of K: one vector for every 8 rows, and one for every `lanes` columns.
pub type Slice = [Vec<Value>; 2];

/// A stage as DPAS wants it: the slice that starts at a given K of the step. It may be loaded only when asked for.
pub type Slices = Box<dyn Fn(u32) -> Slice>;

pub struct Dpas<'s>(pub &'s Spec);

impl Dpas<'_> {
    /// The registers that it keeps, and those of one slice.
    pub fn needs(spec: &Spec) -> Result<[u32; 2], Rejection> {
        let Config { teams, swizzle, pad, .. } = spec.config;
        need!(Mechanism, teams == 1, "mma=dpas has one team in a block, not teams={teams}: use teams=1");
        need!(
            Mechanism,
            swizzle == Swizzle::NONE && pad == 0,
            "mma=dpas has layouts of its own, so swizzle={swizzle} and pad={pad} must both be 0"
        );
        whole_blocks(spec, [ROWS, spec.lanes(), span(spec)])?;
        whole_pairs(spec, coverage(spec))?;
        let slice = spec.warp_tile().iter().sum::<u32>() * ROW_BYTES / 4 / spec.lanes();
        Ok([spec.accumulators() + if spec.dtype().is_complex() { 2 * slice } else { 0 }, slice])
    }
}

/// The K of one slice.
pub fn depth(spec: &Spec) -> u32 {
    ROW_BYTES / spec.dtype().bytes()
}

/// The K of one instruction. Two complex slices make one of real parts and one of imaginary parts.
fn span(spec: &Spec) -> u32 {
    depth(spec) * spec.dtype().parts()
}

/// The rows or columns that one of a slice's vectors covers, for each operand.
pub fn coverage(spec: &Spec) -> [u32; 2] {
    [ROWS, spec.lanes()]
}

/// The type of those vectors.
pub fn vectors(spec: &Spec) -> [Type; 2] {
    match (spec.dtype(), spec.lanes()) {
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
    fn begin(&self, team: &Team) -> Box<dyn Sum<Slices> + '_> {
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

    fn lanes(&self) -> [Comb; 2] {
        Comb::grid([1, self.0.lanes()])
    }
}

impl Sum<Slices> for SubGroup<'_> {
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
                    offsets.push([strip * ROWS + row, column * spec.lanes()]);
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
