//! A or B on its way from a file to the device.

use anygemm::{DType, Device, Layout};

use super::array::Array;
use crate::error::{Error, Result, bad_input};
use crate::resident::{self, Compressed, Resident, Side};

pub struct Factor {
    pub name: &'static str,
    pub array: Array,
    /// What it is converted to.
    pub dtype: DType,
    pub layout: Layout,
    pub conjugate: bool,
    pub sparse: bool,
}

pub struct Uploaded {
    dense: Resident,
    compressed: Option<Compressed>,
    layout: Layout,
    conjugate: bool,
}

impl Factor {
    pub fn t(self) -> Self {
        Self { layout: self.layout.t(), ..self }
    }

    pub fn bytes(&self) -> usize {
        self.layout.span() * self.dtype.size()
    }

    /// On the `right` of a product, K runs down its columns.
    pub fn upload(self, device: &Device, right: bool) -> Result<Uploaded> {
        let Self { name, array, dtype, layout, conjugate, sparse } = self;
        let dense = resident::upload(device, &array.convert(name, dtype)?)?;
        let compressed = sparse.then(|| Compressed::new(&*dense, if right { layout.t() } else { layout }));
        let compressed = compressed.transpose().map_err(|error| match error {
            Error::BadInput(why) => bad_input!("{name}, with K along its rows, cannot be compressed: {why}"),
            other => other,
        })?;
        Ok(Uploaded { dense, compressed, layout, conjugate })
    }
}

impl Uploaded {
    pub fn side(&self) -> Side<'_> {
        Side { dense: &*self.dense, layout: self.layout, sparse: self.compressed.as_ref(), conjugate: self.conjugate }
    }
}
