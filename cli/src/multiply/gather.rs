//! `--gather-rows`: the indices in a file, and what they make of A's shape.

use std::path::Path;

use anygemm::{DType, Device, Layout, Matrix, Problem};

use super::array::Array;
use crate::case::shape;
use crate::error::{Result, bad_input};
use crate::output::{note, sizes_or_scalar};

pub struct Gather {
    indices: Vec<i64>,
    layout: Layout,
    /// The shape of the rows that they choose.
    pub chosen: Layout,
}

impl Gather {
    /// `table` is A's layout. Says if an index names none of its rows.
    pub fn read(path: &Path, table: Layout) -> Result<Self> {
        let (array, name) = (Array::read(path)?, path.display());
        let indices = array.integers().ok_or_else(|| {
            bad_input!("{name} holds {}, but --gather-rows takes indices: save them as integers", array.scalar)
        })?;
        if !(1..=3).contains(&array.shape.len()) {
            let shape = sizes_or_scalar(&array.shape);
            return Err(bad_input!("{name} is {shape}, but indices have 1 to 3 axes, the last for rows: reshape them"));
        }
        let (layout, [.., rows, k]) = (Layout::new(&array.shape, &array.strides())?, shape(table));
        let column = Problem::new(DType::F32, table, [k, 1]).gather_rows(DType::I64, layout).output_layout()?;
        let chosen = Layout::row_major(&[&column.shape()[..column.shape().len() - 1], &[k]].concat())?;
        let outside = indices.iter().filter(|&&index| !usize::try_from(index).is_ok_and(|index| index < rows)).count();
        if outside > 0 {
            note!("warning: {outside} of the indices in {name} are negative or past A's {rows} rows, and read zeros");
        }
        Ok(Self { indices, layout, chosen })
    }

    pub fn upload(&self, device: &Device) -> Result<Matrix<i64>> {
        Ok(device.upload(&self.indices, self.layout)?)
    }
}
