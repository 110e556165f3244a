//! Recognises a call that has been validated before. One allocation-free pass over the request collects the run's
//! operands and a *key* of everything that validation and planning depend on. Equal keys share an executable.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernels::problem::{DType, MAX_SCALARS, Plan, Result};
use kernels::tile::Constant;

use super::device::Device;
use super::expr;
use super::gemm::Gemm;
use super::indices::{Indices, Sizes};
use super::layout::Layout;
use super::output::Output;
use super::request::{Addend, Leaf, Operand, Request};
use super::scalar::Scalar;
use super::validate::number_traits;
use super::view::Input;
use crate::runtime::{Executable, Inputs, MAX_ALLOCATIONS, Operands, Region};

/// Room in a key for an epilogue of about fifty operations. A longer epilogue is validated in every call.
const KEY_WORDS: usize = 512;

/// The cached result of validating and planning a call.
#[derive(Clone)]
pub(crate) struct Known {
    pub executable: Arc<dyn Executable>,
    /// The layout of the first output.
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub(crate) enum Destination<'o, 'd> {
    Given(&'o [Output<'d>]),
    /// A dense matrix of this type that the call will allocate.
    New(DType),
}

pub(crate) struct CallKey<'a> {
    device: &'a Device,
    alignment: u64,
    key: ArrayVec<u64, KEY_WORDS>,
    /// The memory that the run reads, in the order of [`Operands`].
    matrices: ArrayVec<Region<'a>, MAX_ALLOCATIONS>,
    scalars: ArrayVec<Constant, MAX_SCALARS>,
    /// False if the call cannot be cached: it overflows the arrays above, or validation is sure to refuse it.
    is_whole: bool,
}

fn are_alike(one: &Operands<'_>, other: &Operands<'_>) -> bool {
    let [one, other] = [one, other].map(|Operands { matrices, scalars, .. }| {
        (
            matrices.iter().map(|input| (input.memory.address(), input.offset)),
            scalars.iter().map(|number| number.nearest.to_bits()),
        )
    });
    one.0.eq(other.0) && one.1.eq(other.1)
}

impl<'a> CallKey<'a> {
    /// An empty key. The struct is large, so `collect` fills it in place to avoid a copy.
    #[inline]
    pub fn new(device: &'a Device) -> Self {
        let (key, matrices, scalars) = (ArrayVec::new(), ArrayVec::new(), ArrayVec::new());
        Self { device, alignment: device.description().alignment.into(), key, matrices, scalars, is_whole: true }
    }

    pub fn collect(&mut self, gemm: &Gemm<'a>, destination: Destination<'_, '_>) {
        let Gemm { inputs, table, request, plan, target } = gemm;
        let Request { sides, scatter, sizes, precision, options, results, contradiction, alpha: _, addends: _ } =
            request;
        self.is_whole &= contradiction.is_none();
        (self.device.dispatcher().edition(), (*plan != Plan::default()).then_some(plan), target, precision, options)
            .hash(self);
        for (input, side) in inputs.iter().zip(sides) {
            self.input(input);
            (side.conjugated, side.sparse, side.packing).hash(self);
        }

        results.as_ref().map(Vec::len).hash(self);
        match results {
            Some(results) => expr::outline(results, request, self),
            None => self.acc(request),
        }

        if let Some(table) = table.as_ref().filter(|_| sides[0].operand.layout.shape[3] > 0) {
            self.input(table);
        }
        match sizes {
            None => self.write_u8(0),
            Some(Sizes::Groups { table, ends, along_k }) => self.tagged((1, ends, along_k), table),
            Some(Sizes::List { table, bounds }) => self.tagged((2, bounds), table),
        }
        [scatter, &sides[0].indices, &sides[1].indices].into_iter().for_each(|indices| self.indices(indices));

        match destination {
            Destination::New(dtype) => (usize::MAX, dtype).hash(self),
            Destination::Given(outputs) => {
                self.write_usize(outputs.len());
                outputs.iter().for_each(|Output(output)| self.operand(output.device, &output.operand));
            }
        }
    }

    pub fn known(&self) -> Option<Known> {
        if self.is_whole { self.device.calls().find(&self.key[..]) } else { None }
    }

    /// The operands for the run. They are complete only if the call was found in the cache.
    pub fn operands(&self) -> Operands<'_> {
        Operands::new(&self.matrices, &self.scalars)
    }

    /// Validates and plans the request that was collected, and caches the result under this key.
    pub fn learn(&self, gemm: &Gemm<'a>, outputs: &[Operand]) -> Result<(Known, Inputs<'a>)> {
        let (product, inputs) = gemm.resolve(Some(outputs), &[])?;
        let executable = self.device.dispatcher().serve(gemm.key(product)?)?;
        let known = Known { executable, layout: outputs[0].layout };
        if self.is_whole {
            debug_assert!(
                are_alike(&self.operands(), &inputs.operands()),
                "a call is gathered in the order of validation"
            );
            self.device.calls().insert(self.key[..].into(), known.clone());
        }
        Ok((known, inputs))
    }

    /// Adds the terms of alpha·A·B + beta·C to the key.
    pub fn acc(&mut self, Request { alpha, addends, .. }: &Request<'a>) {
        (alpha.is_some(), addends.count()).hash(self);
        if let Some(alpha) = *alpha {
            self.number(alpha);
        }
        for Addend { beta, c, is_late } in addends.iter() {
            (c.is_some(), is_late).hash(self);
            c.iter().for_each(|c| self.leaf(c));
            self.number(*beta);
        }
    }

    pub fn number(&mut self, number: Scalar) {
        (number_traits(number.re), number.im.map(number_traits)).hash(self);
        for part in number.parts() {
            self.is_whole &= self.scalars.try_push(part).is_ok();
        }
    }

    pub fn leaf(&mut self, leaf: &Leaf<'a>) {
        match &leaf.input {
            Some(input) => self.input(input),
            None => self.give_up(),
        }
    }

    /// Marks the call as uncacheable, so that it goes through validation.
    pub fn give_up(&mut self) {
        self.is_whole = false;
    }

    fn tagged(&mut self, tag: impl Hash, leaf: &Leaf<'a>) {
        tag.hash(self);
        self.leaf(leaf);
    }

    fn indices(&mut self, Indices { lines: [rows, columns], matrices, repeated }: &Indices<'a>) {
        let tables = [rows, columns, matrices];
        self.write_u8(tables.iter().fold(u8::from(*repeated), |bits, table| 2 * bits + u8::from(table.is_some())));
        tables.into_iter().flatten().for_each(|table| self.leaf(table));
    }

    fn input(&mut self, input: &Input<'a>) {
        self.operand(input.device, &input.operand);
        self.is_whole &= self.matrices.try_push(input.region()).is_ok();
    }

    /// Adds an operand to the key. Of its address, only the alignment is recorded.
    fn operand(&mut self, device: &Device, operand: &Operand) {
        let Operand { dtype, layout, address, pointers } = operand;
        let [memory, first] =
            [*address, operand.first()].map(|address| (address | self.alignment).trailing_zeros() as u8);
        let small = [*dtype as u8, layout.shape().len() as u8, pointers.is_some().into(), memory, first, 0, 0, 0];
        self.write_u64(u64::from_le_bytes(small));
        for sizes in [layout.shape, layout.strides] {
            self.is_whole &= self.key.try_extend_from_slice(&sizes.map(|size| size as u64)).is_ok();
        }
        self.is_whole &= device == self.device;
    }
}

/// Records its input verbatim instead of hashing it, so that keys cannot collide.
impl Hasher for CallKey<'_> {
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(size_of::<u64>()) {
            self.write_u64(chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn write_u8(&mut self, number: u8) {
        self.write_u64(number.into());
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    fn write_u64(&mut self, number: u64) {
        self.is_whole &= self.key.try_push(number).is_ok();
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared whole")
    }
}
