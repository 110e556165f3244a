//! A quantised operand in a product: as decoded panels, or row by row against a vector.

use kernels::problem::encoding::{Columns, Packing};
use kernels::problem::{INPUTS, Slot};

use super::block::Block;
use super::call::{Call, Run};
use super::kernel::Strided;
use super::packed_row::{PackedRow, Unpacked, Vector};

/// What a thread reuses from block to block.
#[derive(Default)]
pub struct Scratch {
    unpacked: Unpacked,
    vector: Vector,
    /// A whole row in its stored order, and the place of each column there.
    stored: Vec<f32>,
    places: Vec<u32>,
}

/// One half of a quantised A (0) or B (1), in one group.
#[derive(Clone, Copy)]
pub struct Operand<'c> {
    pub call: &'c Call<'c>,
    pub input: usize,
    pub half: u32,
    pub group: usize,
}

impl<'c> Operand<'c> {
    fn packing(self) -> Packing {
        self.call.matrix(INPUTS[self.input], 0).placement.packing.expect("the operand is quantised")
    }

    /// Visits the stored rows of a block of one matrix, with their numbers. One that an index does not lead to is none.
    fn each_row(self, block: Block, mut visit: impl FnMut(usize, Option<PackedRow<'_>>)) {
        let (matrix, packing) = (self.call.matrix(INPUTS[self.input], self.half).in_group(self.group), self.packing());
        let (row, length, mut collected) = (PackedRow::new(packing), packing.bytes()[0], Vec::new());
        for next in 0..block.size[2 - packing.axis] {
            let mut position = block.start;
            (position[1 + packing.axis], position[2 - packing.axis]) = (0, position[2 - packing.axis] + next);
            let bytes = matrix.run(position, packing.axis).map(|Run { first, stride, .. }| {
                if packing.encoding.columns != Columns::Strided {
                    // SAFETY: a stored row starts there, and nothing writes it during the call.
                    return unsafe { std::slice::from_raw_parts(first, length) };
                }
                collected.resize(length, 0);
                // SAFETY: the row has so many codes, that far apart.
                (0..packing.length).for_each(|column| collected[column] = unsafe { *first.add(column * stride) });
                &collected
            });
            visit(next, bytes.map(|bytes| row.at(bytes)));
        }
    }

    /// Reads the place of each of a block's columns, where they are not stored in order.
    fn read_places(self, block: Block, places: &mut Vec<u32>) {
        let axis = self.packing().axis;
        places.resize(self.call.product.method.order.map_or(0, |_| block.size[1 + axis]), 0);
        if let Some(table) = self.call.product.method.order {
            self.call.matrix(Slot::Input(table), 0).in_group(self.group).load_line(
                [block.start[0], 1, block.start[1 + axis]],
                1,
                places,
            );
        }
    }

    /// The weights of a block of one matrix.
    pub fn decoded(
        self,
        block: Block,
        Scratch { unpacked, stored, places, .. }: &mut Scratch,
        to: &mut Vec<f32>,
    ) -> Strided<f32> {
        let Packing { encoding, axis, length: whole, .. } = self.packing();
        let (first, length) = (block.start[1 + axis], block.size[1 + axis]);
        // A cache line more keeps the rows in different sets of the cache.
        let (skipped, pitch) = (first % super::packed_row::BLOCK, length.next_multiple_of(32) + 16);
        to.resize(to.len().max(block.size[2 - axis] * pitch), 0.0);
        self.read_places(block, places);
        self.each_row(block, |index, row| {
            let line = &mut to[index * pitch..][..length];
            match row {
                None => line.fill(0.0),
                Some(row) if encoding.columns.has_table() => {
                    stored.resize(whole, 0.0);
                    row.decode(0, unpacked, stored);
                    line.iter_mut().zip(&*places).for_each(|(weight, &place)| *weight = stored[place as usize]);
                }
                Some(row) if skipped > 0 => {
                    stored.resize(skipped + length, 0.0);
                    row.decode(first - skipped, unpacked, stored);
                    line.copy_from_slice(&stored[skipped..]);
                }
                Some(row) => row.decode(first, unpacked, line),
            }
        });
        Strided { first: to.as_mut_ptr(), strides: if axis == 1 { [pitch, 1] } else { [1, pitch] }, next: 0 }
    }

    /// Sets each `step`th of `sums` to the product of `vector` and a row of `block`, which has all of K.
    pub fn times_vector(self, block: Block, vector: &[f32], scratch: &mut Scratch, sums: &mut [f32], step: usize) {
        let Scratch { unpacked, vector: arranged, stored, places } = scratch;
        self.read_places(block, places);
        if !places.is_empty() {
            stored.clear();
            stored.resize(self.packing().length, 0.0);
            places.iter().zip(vector).for_each(|(&place, &number)| stored[place as usize] = number);
        }
        arranged.set(if places.is_empty() { vector } else { stored });
        self.each_row(block, |index, row| {
            sums[index * step] =
                row.map_or_else(|| vector.iter().map(|number| number * 0.0).sum(), |row| row.dot(arranged, unpacked));
        });
    }
}
