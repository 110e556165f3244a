//! A or B on its way from the host to the device.

use anygemm::{DType, Device, Layout, Matrix, Quantised};

use super::array::Array;
use super::batch::Merger;
use super::quantised::Codes;
use crate::error::{Error, Result, bad_input};
use crate::memory::{self, Host};
use crate::resident::{self, Compressed, Resident, Side, Through};

pub struct Factor {
    pub name: &'static str,
    /// It has at least two axes.
    pub array: Array,
    pub codes: Option<Codes>,
    pub conjugate: bool,
    pub sparse: bool,
    /// Of its rows, or on the right of a product of its columns. Each matrix of this array is one row of i64.
    pub indices: Option<Array>,
}

pub struct Uploaded {
    dense: Resident,
    compressed: Option<Compressed>,
    /// With whether its transpose is meant.
    quantised: Option<(Quantised, bool)>,
    indices: Option<Matrix<i64>>,
    layout: Layout,
    conjugate: bool,
}

impl Factor {
    pub fn t(self) -> Self {
        Self { array: self.array.t(), codes: self.codes.map(Codes::t), ..self }
    }

    /// Its matrices and their indices, which both have batch axes.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> + Clone {
        [&self.array].into_iter().chain(&self.indices)
    }

    /// The product's rows, or on the `right` its columns.
    pub fn lines(&self, right: bool) -> usize {
        self.indices.as_ref().map_or(self.array.matrix()[usize::from(right)], |indices| indices.matrix()[1])
    }

    pub fn merged(self, merger: &Merger) -> Result<Self> {
        let indices = self.indices.map(|indices| merger.merge(indices)).transpose()?;
        Ok(Self { array: merger.merge(self.array)?, indices, ..self })
    }

    /// Uploads `elements`, which are its own or one digit of each. On the `right` of a product, K runs down its columns.
    pub fn upload(&self, device: &Device, elements: &Host, right: bool) -> Result<Uploaded> {
        memory::require(device, elements.bytes().len(), 0)?;
        let (name, layout, dense) = (self.name, self.array.layout()?, resident::upload(device, elements)?);
        let compressed = self.sparse.then(|| Compressed::new(&*dense, if right { layout.t() } else { layout }));
        let compressed = compressed.transpose().map_err(|error| match error {
            Error::BadInput(why) => {
                let why = why.replace("prune() would keep the largest two", "set one to 0, or leave out --sparse");
                match right {
                    true => bad_input!("{name} cannot be compressed. In its transpose, {why}"),
                    false => bad_input!("{name}, with K along its rows, cannot be compressed: {why}"),
                }
            }
            other => other,
        })?;
        let indices = self.indices.as_ref().map(|indices| upload_indices(device, indices)).transpose()?;
        let quantised = match &self.codes {
            Some(Codes::Layer(layer, is_transposed)) => Some((layer.upload(device)?, *is_transposed)),
            Some(Codes::Activations) => Some((dense.quantise(if right { layout.t() } else { layout })?, right)),
            None => None,
        };
        // Two quantised operands are multiplied as bf16.
        let dense = if matches!(self.codes, Some(Codes::Activations)) {
            resident::zeros(device, DType::Bf16, 0)?
        } else {
            dense
        };
        Ok(Uploaded { dense, compressed, quantised, indices, layout, conjugate: self.conjugate })
    }
}

/// The library's indices have no axis of rows.
fn upload_indices(device: &Device, indices: &Array) -> Result<Matrix<i64>> {
    let axes = (0..indices.shape.len()).filter(|&axis| axis != indices.batch().len());
    let (shape, strides): (Vec<_>, Vec<_>) = axes.map(|axis| (indices.shape[axis], indices.strides[axis])).unzip();
    Ok(device.upload(bytemuck::cast_slice(indices.elements.bytes()), Layout::new(&shape, &strides)?)?)
}

impl Uploaded {
    pub fn side(&self) -> Side<'_> {
        let through = self.indices.as_ref().map_or(Through::Layout, |indices| Through::Indices(indices.view()));
        let (sparse, conjugate) = (self.compressed.as_ref(), self.conjugate);
        let quantised = self.quantised.as_ref().map(|(matrix, is_transposed)| (matrix, *is_transposed));
        Side { through, sparse, quantised, conjugate, ..Side::plain(&*self.dense, self.layout) }
    }
}
