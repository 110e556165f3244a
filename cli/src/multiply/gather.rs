//! `--gather-rows`: reads indices or a mask, and holds them against A as NumPy's indexing does.

use std::path::Path;

use anygemm::DType;

use super::array::Array;
use super::files;
use super::scalar::{Scalar, integer_at};
use crate::error::{Result, bad_input};
use crate::output::sizes_or_scalar;

/// The rows that the file names of a matrix with `rows`, as i64 from 0 up.
pub fn read(path: &Path, rows: usize) -> Result<Array> {
    let (array, name) = (files::read(path)?, path.display());
    let at = |position| integer_at(&array.elements, position);
    if array.scalar == Scalar::Bool {
        if array.shape != [rows] {
            let shape = sizes_or_scalar(&array.shape);
            return Err(bad_input!("the mask {name} is {shape}, but A has {rows} rows: give it one value for each"));
        }
        let chosen: Vec<_> = (0..rows).filter(|&row| at(row) != 0).collect();
        return Array::of_integers(DType::I64, vec![chosen.len()], |position| chosen[position] as i128);
    }
    if !array.dtype().is_integer() {
        return Err(bad_input!(
            "{name} holds {}, but --gather-rows takes indices: save them as integers",
            array.scalar
        ));
    }
    let rows = rows as i128;
    if let Some(position) = (0..array.elements.len()).find(|&position| !(-rows..rows).contains(&at(position))) {
        let advice = if rows == 0 { "give no index".into() } else { format!("stay within {} to {}", -rows, rows - 1) };
        let (index, place) = (at(position), array.locate(position));
        return Err(bad_input!("{name} holds the index {index}{place}, but A has {rows} rows: {advice}"));
    }
    let from_start = Array::of_integers(DType::I64, array.shape.clone(), |position| at(position).rem_euclid(rows))?;
    Ok(Array { strides: array.strides, ..from_start })
}

/// NumPy's `a[..., index, :]` for an `index` without axes.
pub fn one_row(a: &Array, index: &Array) -> Result<Array> {
    let (axis, mut shape) = (a.shape.len() - 2, a.shape.clone());
    shape[axis] = 1;
    Ok(a.copy(shape, integer_at(&index.elements, 0) as usize * a.strides[axis])?.without_axis(axis))
}
