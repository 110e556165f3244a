//! Intel's matrix engines: a sub-group multiplies 8 rows by as many columns as it has lanes, 16 deep, from registers.
//!
//! In the sum and in B a lane is a column. In the sum and in A a vector's component is a row. A lane of A holds one
//! K of 16 at sub-group 16, and two at sub-group 8; B's components each pack two.

use super::builtins::{FLOAT8, compute};
use crate::kernels::DType;
use crate::kernels::backend::{Comb, Mma, Sum, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::ir::{Type, Value, Variable};
use crate::kernels::needs::{Rejection, whole_blocks, whole_pairs};
use crate::kernels::spec::Spec;

/// The rows and the K of one instruction.
pub const ROWS: u32 = 8;
pub const DEPTH: u32 = 16;

/// A sub-group's operands for 16 of K: one vector for every 8 rows, and one for every `lanes` columns.
pub type Slice = [Vec<Value>; 2];

/// A stage as DPAS wants it: the slice that starts at a given K of the step. It may be loaded only when asked for.
pub type Slices = Box<dyn Fn(u32) -> Slice>;

pub struct Dpas<'s>(pub &'s Spec);

impl Dpas<'_> {
    /// The registers of the sum, and of one slice.
    pub fn needs(spec: &Spec) -> Result<[u32; 2], Rejection> {
        whole_blocks(spec, [ROWS, spec.lanes(), DEPTH])?;
        whole_pairs(spec, coverage(spec))?;
        Ok([spec.accumulators(), spec.warp_tile().iter().sum::<u32>() * DEPTH / 2 / spec.lanes()])
    }
}

/// The rows or columns that one of a slice's vectors covers, for each operand.
pub fn coverage(spec: &Spec) -> [u32; 2] {
    [ROWS, spec.lanes()]
}

struct SubGroup<'s> {
    spec: &'s Spec,
    origin: [Value; 2],
    /// For every 8 rows, a vector for every `lanes` columns.
    sums: Vec<Vec<Variable>>,
}

impl Mma<Slices> for Dpas<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Sum<Slices> + '_> {
        let Self(spec) = self;
        let extents = spec.warp_tile();
        let [row, column] = team.warp_origin(spec.config.warps, extents);
        let strip = |_| (0..extents[1] / team.lanes).map(|_| Variable::new(compute(FLOAT8, "0.0f"))).collect();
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
        for k in (0..self.spec.config.tile[2]).step_by(DEPTH as usize) {
            let [a, b] = stage(k);
            // The engine keeps B from one instruction to the next if it is the same.
            for (column, &b) in b.iter().enumerate() {
                for (strip, &a) in self.sums.iter().zip(&a) {
                    strip[column].set(multiply_add(self.spec.dtype(), a, b, strip[column]));
                }
            }
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        let mut fragment = Fragment { origin: self.origin, offsets: Vec::new(), values: Vec::new() };
        for (strip, sums) in (0..).zip(&self.sums) {
            for row in 0..ROWS {
                for (column, sum) in (0..).zip(sums) {
                    fragment.offsets.push([strip * ROWS + row, column * self.spec.lanes()]);
                    fragment.values.push(compute(Type::F32, format_args!("{sum}.s{row}")));
                }
            }
        }
        vec![fragment]
    }
}

fn multiply_add(dtype: DType, a: Value, b: Value, sum: Variable) -> Value {
    compute(FLOAT8, format_args!("intel_sub_group_{dtype}_{dtype}_matrix_mad_k{DEPTH}({a}, {b}, {sum})"))
}
