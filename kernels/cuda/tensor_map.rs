//! The instructions of Hopper's Tensor Memory Accelerator (TMA). It moves a box between a matrix and swizzled shared
//! memory, reads zeros outside the matrix and writes nothing there.

use super::instructions::{Mbarrier, produce};
use crate::ir::text::list;
use crate::ir::{self, Type, Value};
use crate::portable::layout::TileLayout;
use crate::problem::{Evict, INPUTS, Indirection, MAX_MAPPED_ELEMENT, MAX_VECTOR, Slot, Stream};
use crate::tile::{Argument, Count, Frame, POINTED_BITS, Tensor, TensorMap};

/// The most lines in a box, and elements in a line.
pub const MAX_BOX_LINES: u32 = 256;

/// A tensor map, seen from the kernel.
#[derive(Clone, Copy)]
pub struct Mapped<'f> {
    frame: &'f Frame<'f>,
    map: TensorMap,
    /// True where the box is the matrix's last, and is to end with it.
    is_last: Value,
}

impl<'f> Mapped<'f> {
    pub fn new(frame: &'f Frame<'f>, tensor: Tensor<'_>, lines: u32, layout: TileLayout) -> Self {
        let half = tensor.half.constant().expect("a map reaches one half") as u32;
        let batched = frame.spec.batched || tensor.form.indirection != Indirection::default();
        let TileLayout { span, swizzled, .. } = layout;
        let map = TensorMap { slot: tensor.slot, half, lines, span, swizzled, batched, last: false };
        Self { frame, map, is_last: false.into() }
    }

    /// The same map, except that where `is_last` holds, its box has only the matrix's lines after the last whole box.
    pub fn ending_if(self, is_last: impl Into<Value>) -> Self {
        Self { is_last: is_last.into(), ..self }
    }

    fn descriptor(self) -> Value {
        let argument = |last| self.frame.argument(Argument::TensorMap(TensorMap { last, ..self.map }));
        match self.is_last.constant() {
            Some(is_last) => argument(is_last != 0),
            None => self.is_last.select(argument(true), argument(false)),
        }
    }

    pub fn rank(self) -> usize {
        if self.map.batched { 4 } else { 2 }
    }

    /// The coordinates of the box at a line and an element of it. A repeated matrix has one entry in the map, and an
    /// absent one lies outside it.
    pub fn coordinates(self, matrix: Tensor<'_>, [line, along]: [Value; 2]) -> Vec<Value> {
        let along = along * self.frame.spec.form(self.map.slot).dtype.size().div_ceil(MAX_MAPPED_ELEMENT) as u32;
        let [inner, outer] = match matrix.first {
            _ if !self.map.batched => return vec![along, line],
            Some(first) => self.pointed(first + matrix.twin(self.map.half.into()), matrix.present),
            None => {
                let [outer, inner] = [0, 1].map(|axis| self.frame.count(Count::LastMatrix(self.map.slot, axis)));
                [matrix.present.select(matrix.batch[1].min(inner), inner + 1), matrix.batch[0].min(outer)]
            }
        };
        vec![along, line, inner, outer]
    }

    /// The batch coordinates of an address: the vectors from the map's start to it, modulo 2⁶⁴ bytes.
    fn pointed(self, address: Value, present: Value) -> [Value; 2] {
        let start = produce(Type::U64, "and.b64", format_args!("{}, -{MAX_VECTOR}", self.frame.memory(self.map.slot)));
        let distance = produce(Type::U64, "sub.u64", format_args!("{address}, {start}"));
        let [low, high] = [0, 1].map(|word| ir::apply(Type::U32, ir::Op::Word(word), &[distance]));
        let (dropped, borrowed) = (MAX_VECTOR.ilog2(), POINTED_BITS + MAX_VECTOR.ilog2() - 32);
        let inner = (low >> dropped) | ((high % (1 << borrowed)) << (32 - dropped));
        [inner, present.select(high >> borrowed, 1 << POINTED_BITS)]
    }

    fn operand(self, coordinates: &[Value]) -> String {
        format!("[{}, {{{}}}]", self.descriptor(), list(coordinates))
    }

    pub fn prefetch(self) {
        ir::intrinsic(format!("prefetch.tensormap [{}]", self.descriptor()));
    }

    /// Asks L2 for a box.
    pub fn prefetch_box(self, matrix: Tensor<'_>, corner: [Value; 2]) {
        let from = self.operand(&self.coordinates(matrix, corner));
        ir::intrinsic(format!("cp.async.bulk.prefetch.tensor.{}d.L2.global {from}", self.rank()));
    }

    /// Copies a box to `to` and counts its bytes at `full`: in this block, or in each block of the mask `receivers`.
    pub fn load(self, matrix: Tensor<'_>, corner: [Value; 2], to: Value, full: Mbarrier, receivers: Option<Value>) {
        let (spec, from) = (self.frame.spec, self.operand(&self.coordinates(matrix, corner)));
        let mut opcode =
            format!("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes", self.rank());
        let mut operands = format!("[{to}], {from}, [{}]", full.0);
        if let Some(mask) = receivers {
            opcode += ".multicast::cluster";
            operands += &format!(", {}", produce(Type::U16, "cvt.u16.u32", mask));
        }
        // The other streams of a quantised operand are read again by later steps.
        let slot = if let Slot::Stream(input, Stream::Codes) = self.map.slot { INPUTS[input] } else { self.map.slot };
        if spec.sources().into_iter().zip([Evict::A, Evict::B]).any(|found| found == (slot, spec.config.evict)) {
            opcode += ".L2::cache_hint";
            operands += &format!(", {}", produce(Type::U64, "createpolicy.fractional.L2::evict_first.b64", "1.0"));
        }
        ir::intrinsic(format!("{opcode} {operands}"));
    }

    /// Starts copying a box from shared memory, as a group of its own.
    pub fn store(self, coordinates: &[Value], from: Value) {
        let (rank, to) = (self.rank(), self.operand(coordinates));
        ir::intrinsic(format!("cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {to}, [{from}]"));
        ir::intrinsic("cp.async.bulk.commit_group");
    }
}

/// Orders this thread's ordinary accesses to shared memory before TMA's.
pub fn fence_shared() {
    ir::intrinsic("fence.proxy.async.shared::cta");
}

/// Waits until at most `groups` of this thread's stores still read shared memory.
pub fn wait_until_reading(groups: u32) {
    ir::intrinsic(format!("cp.async.bulk.wait_group.read {groups}"));
}
