//! The device arrays of indices, group sizes or pointers through which a case addresses its operands.

use anygemm::{Device, Layout, Matrix};

use super::Inputs;
use crate::addressing::{self, Addressing, shape, strides};
use crate::error::{Result, bad_input};
use crate::resident::Row;

/// No access needs more alignment than this many bytes.
const FULL_ALIGNMENT: u64 = 256;

/// What a call reads beside its matrices.
pub enum Indices {
    None,
    Rows(Matrix<i64>),
    GroupSizes(Matrix<i32>),
    /// The pointer arrays of A and of B.
    Pointers(Box<[Pointers; 2]>),
}

impl Indices {
    pub fn upload(inputs: &Inputs, device: &Device, a: &dyn Row, b: &dyn Row) -> Result<Self> {
        Ok(match inputs.case.addressing {
            Addressing::Strided => Self::None,
            Addressing::Gather => Self::Rows(device.upload(&inputs.drawn, addressing::index_layout(inputs.case.d))?),
            Addressing::Grouped => {
                let sizes: Result<Vec<_>, _> = inputs.groups.iter().map(|rows| i32::try_from(rows.len())).collect();
                let sizes = sizes.map_err(|_| bad_input!("a group has more rows than an i32 counts: lower m"))?;
                Self::GroupSizes(device.upload(&sizes, [sizes.len()])?)
            }
            Addressing::Pointers => Self::Pointers(Box::new([
                Pointers::to(device, a, inputs.a.layout)?,
                Pointers::to(device, b, inputs.b.layout)?,
            ])),
        })
    }
}

/// The address of each matrix of a batch.
pub struct Pointers {
    pub addresses: Matrix<u64>,
    /// The layout of one matrix, from its address on.
    pub layout: Layout,
    /// The alignment of every address, in bytes.
    pub alignment: usize,
}

impl Pointers {
    pub fn to(device: &Device, memory: &dyn Row, batch: Layout) -> Result<Self> {
        let ([outer, inner, ..], [outer_stride, inner_stride, ..]) = (shape(batch), strides(batch));
        let (first, size) = (memory.address(batch)?, memory.dtype().size());
        let offsets = (0..outer * inner).map(|matrix| matrix / inner * outer_stride + matrix % inner * inner_stride);
        let addresses: Vec<_> = offsets.map(|offset| first + (offset * size) as u64).collect();
        Ok(Self {
            addresses: device.upload(&addresses, [addresses.len()])?,
            layout: addressing::first_matrix(batch).at(0),
            alignment: 1 << addresses.iter().fold(FULL_ALIGNMENT, |bits, address| bits | address).trailing_zeros(),
        })
    }
}
