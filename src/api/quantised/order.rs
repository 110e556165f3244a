//! Act-order: a matrix whose groups are scattered over its columns is stored with the columns sorted by their group.

use kernels::problem::encoding::SLICE;
use kernels::problem::{DType, Result, require};

use super::stored::Stored;
use crate::api::device::Device;
use crate::api::layout::Layout;
use crate::api::matrix::Matrix;

/// Stands for a gap among the stored columns.
const GAP: u32 = u32::MAX;

pub struct Order {
    /// The stored columns of a row, and how many of them share a scale.
    pub length: usize,
    pub group: u16,
    /// For each matrix, the column at each stored place, and the group of each column.
    columns: Vec<Vec<u32>>,
    groups: Vec<Vec<usize>>,
}

impl Order {
    /// The order of a `g_idx` for groups of `size`, of which `stored` is a divisor; none if it is the plain one.
    pub fn new(g_idx: Stored<'_>, [batch, _, columns]: [usize; 3], size: usize, stored: u16) -> Result<Option<Self>> {
        g_idx.require_type(&[DType::I32, DType::I64])?;
        g_idx.require_shape([1, batch, columns], g_idx.dtype.size())?;
        let group = |index: usize| {
            let entry = match g_idx.dtype {
                DType::I32 => g_idx.word(index).cast_signed().into(),
                _ => i64::from_le_bytes(g_idx.bytes.as_chunks().0[index]),
            };
            let count = columns.div_ceil(size);
            require!(
                (0..count as i64).contains(&entry),
                "{} puts column {} in group {entry}, but {columns} columns in groups of {size} have groups 0 to {}",
                g_idx.name,
                index % columns,
                count - 1
            );
            Ok(entry as usize)
        };
        let matrix = |matrix: usize| (matrix * columns..(matrix + 1) * columns).map(group).collect();
        let groups: Vec<Vec<_>> = (0..batch).map(matrix).collect::<Result<_>>()?;
        if groups.iter().all(|groups| groups.iter().enumerate().all(|(column, &group)| group == column / size)) {
            return Ok(None);
        }
        let order = Self::in_groups_of(stored, groups);
        Ok(Some(if order.length == columns { order } else { Self::in_groups_of(SLICE as u16, order.groups) }))
    }

    /// Starts each group on a multiple of `group`.
    fn in_groups_of(group: u16, groups: Vec<Vec<usize>>) -> Self {
        let places = |groups: &Vec<usize>| {
            let (mut sorted, mut places) = (Vec::from_iter(0..groups.len() as u32), Vec::new());
            sorted.sort_by_key(|&column| groups[column as usize]);
            for members in sorted.chunk_by(|&one, &other| groups[one as usize] == groups[other as usize]) {
                places.resize(places.len().next_multiple_of(group.into()), GAP);
                places.extend(members);
            }
            places
        };
        let mut columns: Vec<_> = groups.iter().map(places).collect();
        let length = columns.iter().map(Vec::len).max().unwrap_or(0);
        columns.iter_mut().for_each(|columns| columns.resize(length, GAP));
        Self { length, group, columns, groups }
    }

    /// A row's codes in the stored order, with `filler` in the gaps.
    pub fn sorted(&self, matrix: usize, codes: &[u8], filler: u8) -> Vec<u8> {
        self.columns[matrix].iter().map(|&column| codes.get(column as usize).copied().unwrap_or(filler)).collect()
    }

    /// The group of the column at a stored place. A gap may have any.
    pub fn group_at(&self, matrix: usize, place: usize) -> usize {
        self.groups[matrix].get(self.columns[matrix][place] as usize).copied().unwrap_or(0)
    }

    /// The [table](kernels::problem::encoding::Columns) for a batch of that `layout`.
    pub fn upload(self, device: &Device, layout: Layout) -> Result<Matrix<u32>> {
        let mut table = Vec::new();
        for columns in &self.columns {
            let mut places = vec![0; self.length];
            (0..)
                .zip(columns)
                .filter(|&(_, &column)| column != GAP)
                .for_each(|(place, &column)| places[column as usize] = place);
            table.extend(columns.iter().chain(&places));
        }
        let batch = if self.columns.len() == 1 { &[] } else { &layout.shape()[..layout.shape().len() - 2] };
        device.upload(&table, Layout::dense(&[batch, &[2, self.length]].concat()))
    }
}
