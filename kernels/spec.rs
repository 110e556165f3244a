//! A product, and the part of it and of its plan that a kernel's text depends on.

use super::arguments::Slot;
use super::backend::WARP;
use super::placement::Form;
use super::plan::{Config, Fixup, MmaKind};
use super::spirv::chips::Xe;
use super::{DType, Placement, Target};

/// D = alpha·A·B + beta·C with shapes that agree. C has D's shape; a batch axis of A or B has D's size or stride 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub a: Placement,
    pub b: Placement,
    pub c: Option<Placement>,
    pub d: Placement,
    /// Whether alpha may differ from 1.
    pub scaled: bool,
}

impl Product {
    /// M, N and K.
    pub fn sizes(&self) -> [usize; 3] {
        [self.d.shape[2], self.d.shape[3], self.a.shape[3]]
    }

    pub fn batch(&self) -> usize {
        self.d.shape[0] * self.d.shape[1]
    }

    /// Whether D has no element, so that there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.d.shape.contains(&0)
    }
}

/// One kernel of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Copies A (0) or B (1) to an aligned layout.
    Repack(usize),
    Gemm,
    /// Adds up a K split and applies the epilogue.
    Sum,
}

impl Pass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Repack(input) => ["repack_a", "repack_b"][input],
            Self::Gemm => "gemm",
            Self::Sum => "sum",
        }
    }
}

/// The slots of A and B, and of their aligned copies.
pub const INPUTS: [Slot; 2] = [Slot::A, Slot::B];
pub const PACKED: [Slot; 2] = [Slot::PackedA, Slot::PackedB];

/// The threads of a warp that multiplies with `mma` on `target`.
pub fn lanes(target: Target, mma: MmaKind) -> u32 {
    Xe::of(target).and_then(|xe| xe.matrix_lanes).filter(|_| mma == MmaKind::Dpas).unwrap_or(WARP)
}

/// Equal specs give equal text, so this keys the caches of compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub target: Target,
    pub config: Config,
    pub inputs: [Form; 2],
    /// Of their aligned copies, if there were any.
    pub packed: [Form; 2],
    pub c: Option<Form>,
    pub d: Form,
    pub scaled: bool,
    pub batched: bool,
    #[cfg(test)]
    pub probe: Option<super::probe::Probe>,
}

impl Spec {
    pub fn new(product: &Product, target: Target, config: Config) -> Self {
        // What a chip cannot use must not tell two kernels apart.
        let block_io = Xe::of(target).is_some_and(|xe| xe.block_io);
        let form = |placement: Placement| {
            let form = placement.form();
            Form { blockable: form.blockable && block_io, ..form }
        };
        Self {
            target,
            config,
            inputs: [product.a, product.b].map(form),
            packed: [product.a, product.b].map(|input| form(input.packed())),
            c: product.c.map(form),
            d: form(product.d),
            scaled: product.scaled,
            batched: product.batch() > 1,
            #[cfg(test)]
            probe: super::probe::current(),
        }
    }

    /// The spec without the numbers that reach a kernel as arguments.
    pub fn key(mut self) -> Self {
        self.config.raster = 1;
        self.config.split = self.config.split.min(2);
        self
    }

    pub fn passes(&self) -> impl Iterator<Item = Pass> + use<> {
        let [a, b] = self.config.repack.inputs();
        let all =
            [(a, Pass::Repack(0)), (b, Pass::Repack(1)), (true, Pass::Gemm), (self.splits(Fixup::Pass), Pass::Sum)];
        all.into_iter().filter_map(|(present, pass)| present.then_some(pass))
    }

    /// Whether K is split, and added up in this way.
    pub fn splits(&self, fixup: Fixup) -> bool {
        self.config.split > 1 && self.config.fixup == fixup
    }

    pub fn dtype(&self) -> DType {
        self.inputs[0].dtype
    }

    pub fn form(&self, slot: Slot) -> Form {
        match slot {
            Slot::A => self.inputs[0],
            Slot::B => self.inputs[1],
            Slot::C => self.c.expect("only an epilogue with a C reads one"),
            Slot::D => self.d,
            Slot::PackedA => self.packed[0],
            Slot::PackedB => self.packed[1],
            Slot::Partials | Slot::Counters => Form::padded(DType::F32, self.d.inner),
        }
    }

    /// Where the main loop reads A and B.
    pub fn sources(&self) -> [Slot; 2] {
        [0, 1].map(|input| if self.config.repack.inputs()[input] { PACKED[input] } else { INPUTS[input] })
    }

    /// Puts a pair for A and B, or for the user's M and N, in the kernel's order; or back.
    pub fn ordered<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.config.swap { [second, first] } else { [first, second] }
    }

    /// The forms of the kernel's operands, `[M, K]` and `[N, K]`.
    pub fn operands(&self) -> [Form; 2] {
        let [a, b] = self.sources().map(|slot| self.form(slot).limited(self.config.vector));
        self.ordered([a, b.t()])
    }

    /// The threads of a warp: on Intel's matrix engines, of a sub-group.
    pub fn lanes(&self) -> u32 {
        lanes(self.target, self.config.mma)
    }

    /// The threads that share a tile.
    pub fn team_size(&self) -> u32 {
        self.config.warps[0] * self.config.warps[1] * self.lanes()
    }

    /// The rows and columns that one warp sums.
    pub fn warp_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.config.tile[axis] / self.config.warps[axis])
    }

    /// The registers of one thread's sum.
    pub fn accumulators(&self) -> u32 {
        self.config.tile[0] * self.config.tile[1] / self.team_size()
    }

    pub fn cluster_size(&self) -> u32 {
        self.config.cluster[0] * self.config.cluster[1]
    }
}
