//! The small kernels of [emulation](crate::problem::ozaki), which run around three ordinary GEMMs:
//!
//! ```text
//! reset, balance, measure → GEMM of magnitudes → guard, residues → GEMM of residues → rebuild → native GEMM
//! ```
//!
//! None computes in f64, which a chip may lack, or have at a sixty-fourth of the speed.

mod balance;
mod float;
mod guard;
mod measure;
mod operand;
mod rebuild;
mod reset;
mod residues;
mod rounding;
mod special;

#[cfg(feature = "probe")]
pub(crate) use self::guard::IS_UNGUARDED;
use super::geometry::Geometry;
use crate::ir::{self, Type, Value};
use crate::problem::Slot;
use crate::problem::ozaki::{CELL, Field, Filter, Job, Scheme, Scratch};
use crate::tile::{Count, Fragment, Frame, Member, Spec, Tensor};

/// Records one of the kernels.
pub fn record(frame: &Frame<'_>, job: Job) {
    match job {
        Job::Reset => reset::reset(frame),
        Job::Balance => balance::balance(frame),
        Job::Measure(input) => measure::measure(frame, input),
        Job::Guard => guard::guard(frame),
        Job::Residues(input) => residues::residues(frame, input),
        Job::Rebuild => rebuild::rebuild(frame),
    }
}

/// The matrices, lines and vectors that a kernel's threads visit.
pub fn visited(geometry: Geometry<'_>, job: Job) -> [usize; 3] {
    let (spec, shape) = (geometry.spec, |scratch| geometry.placement(slot(geometry.spec, scratch)).shape);
    let ([matrices, planes, rows, columns], depth) = (shape(Scratch::Sums), shape(Scratch::Shifts)[3]);
    let [lines, vectors] = match job {
        Job::Reset => [1, (shape(Scratch::Cells)[2] * shape(Scratch::Cells)[3]).max(2 * planes)],
        Job::Balance => [1, depth],
        Job::Measure(input) => [[rows, columns][input], operand::lanes(spec, input) as usize],
        Job::Guard => [rows / guard::HELD[0] as usize, columns / guard::HELD[1] as usize],
        Job::Residues(input) => residues::threads(spec, input, [[rows, columns][input], depth]),
        Job::Rebuild => rebuild::threads(spec, [rows, columns]),
    };
    [matrices, lines, vectors]
}

/// Whether a filtered GEMM multiplies the tile at `origin`, in the user's rows and columns.
pub fn is_wanted(frame: &Frame<'_>, Filter { table, wanted }: Filter, member: Member, origin: [Value; 2]) -> Value {
    let table = frame.tensor(Slot::Input(table)).at(member);
    word(table, [0, 1].map(|axis| (origin[axis] / CELL).min(table.extent(axis) - 1))).is(wanted)
}

/// Whether a GEMM that may be filtered multiplies any tile.
pub fn is_any_wanted(frame: &Frame<'_>) -> Value {
    let flag = |Filter { table, .. }| word(frame.tensor(Slot::Input(table + 1)), [0.into(); 2]).gt(0);
    frame.spec.method.filter.map_or(true.into(), flag)
}

/// A sum of residues modulo `modulus`, given ⌊(2³² − 1) / modulus⌋.
pub fn reduced(sum: Value, modulus: Value, reciprocal: Value) -> Value {
    let reduced = |number: Value| {
        // The quotient may be one too small. If it is not, the second subtraction wraps.
        let rest = number - number.mul_high(reciprocal) * modulus;
        rest.min(rest - modulus)
    };
    match sum.words()[..] {
        [low, high] => reduced(reduced(low) + high * -(reciprocal * modulus)),
        _ => reduced(sum),
    }
}

fn scheme(spec: &Spec) -> Scheme {
    spec.method.series.expect("the spec is that of a series").1
}

fn slot(spec: &Spec, scratch: Scratch) -> Slot {
    Slot::Input(spec.epilogue.inputs.len() - Scratch::ALL.len() + scratch.index())
}

fn word(tensor: Tensor<'_>, position: [Value; 2]) -> Value {
    ir::load(tensor.address(position), 4, true)[0]
}

/// One matrix of the window.
#[derive(Clone, Copy)]
struct Window<'f> {
    frame: &'f Frame<'f>,
    matrix: Value,
}

impl<'f> Window<'f> {
    /// Its part of a scratch matrix, at a plane or a level.
    fn scratch(self, scratch: Scratch, plane: impl Into<Value>) -> Tensor<'f> {
        self.frame.tensor(slot(self.frame.spec, scratch)).at(Member::new(self.matrix, [self.matrix, plane.into()]))
    }

    /// Its place in the product's batch.
    fn member(self) -> Member {
        self.frame.member(self.frame.count(Count::Corner(0)) + self.matrix)
    }

    /// The product's row (0) or column (1) for one of the window's.
    fn line(self, axis: usize, line: Value) -> Value {
        self.frame.count(Count::Corner(1 + axis)) + line
    }

    fn position(self, position: [Value; 2]) -> [Value; 2] {
        [0, 1].map(|axis| self.line(axis, position[axis]))
    }

    /// The address of a flag.
    fn flag(self, index: u32) -> Value {
        self.scratch(Scratch::Flags, 0).address([0.into(), index.into()])
    }

    /// The address of the verdict on the cell that has this row and column of the window.
    fn verdict(self, position: [Value; 2]) -> Value {
        self.scratch(Scratch::Cells, 0).address(position.map(|line| line / CELL))
    }

    /// The level that the guard has asked for.
    fn level(self) -> Value {
        let later = 1..scheme(self.frame.spec).levels() as u32;
        later.fold(0.into(), |level: Value, later| level + ir::load(self.flag(1 + later), 4, true)[0])
    }

    /// A field of `count` lines of A (0) or B (1), from `first` on.
    fn field(self, input: usize, level: Value, field: Field, (first, count): (Value, u32)) -> Vec<Value> {
        let places = Fragment::places([(field as u32).into(), first], (0..count).map(|line| [0, line]).collect());
        let ty = if matches!(field, Field::Scale) { Type::U32 } else { Type::F32 };
        places.load(self.scratch(Scratch::Lines(input), level)).values.iter().map(|word| word.bitcast(ty)).collect()
    }
}
