//! Reports which MMA instruction a device uses for each kind of data.

use kernels::problem::{Chip, DType, Precision};
use kernels::registry;
use kernels::tile::Requirements;

use super::device::Device;

/// The MMA instruction with which a device multiplies large matrices of one kind of data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The kind of data, such as `bf16`, `tf32` or `2:4 i8`.
    pub data: String,
    /// The instruction, such as `wgmma.sp` or `mma.sync, widened to f16`. None if the device refuses that data.
    pub instruction: Option<String>,
}

impl Device {
    /// The MMA instruction for each kind of data. A fixed plan may use another, and so may a small product.
    ///
    /// ```
    /// let routes = anygemm::Device::best()?.routes();
    /// assert!(routes.iter().any(|route| route.data == "ci8" && route.instruction.is_some()));
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn routes(&self) -> Vec<Route> {
        let operands = DType::ALL.iter().copied().filter(|&dtype| dtype.product(dtype).is_ok());
        let dense = operands.clone().map(|dtype| (dtype.to_string(), dtype, Precision::Full, false));
        let short = [("tf32", Precision::Tf32), ("tf32x3", Precision::Tf32x3)];
        let short = short.map(|(name, precision)| (name.into(), DType::F32, precision, false));
        let sparse = operands.filter(|&dtype| super::sparse::check_type(dtype).is_ok());
        let sparse = sparse.map(|dtype| (format!("2:4 {dtype}"), dtype, Precision::Full, true));
        let chip = self.runtime().chip(None).ok();
        let route = |(data, dtype, precision, sparse): (String, DType, _, _)| {
            let instruction = match &chip {
                Some(chip) if dtype.part() == DType::F64 && !self.description().has_f64 => {
                    instruction(chip, DType::U8, precision, sparse).map(|mma| format!("{mma}, emulated"))
                }
                Some(_) if precision != Precision::Full && self.description().lacks_tf32 => {
                    Some("fma, in full f32".into())
                }
                Some(chip) => instruction(chip, dtype, precision, sparse),
                None => Some(format!("gemm crate, {}", if dtype.part() == DType::F64 { "f64" } else { "f32" })),
            };
            Route { data, instruction }
        };
        dense.chain(short).chain(sparse).map(route).collect()
    }
}

fn instruction(chip: &Chip, dtype: DType, precision: Precision, sparse: bool) -> Option<String> {
    let (descriptor, requirements) =
        registry::mmas().find_map(|mma| Some((mma, Requirements::of(mma, chip, dtype, precision)?)))?;
    let mma = descriptor.kind();
    Some(match () {
        _ if sparse && requirements.sparse => format!("{}.sp", mma.to_string().trim_end_matches(".sync")),
        _ if sparse => format!("{mma}, decompressed"),
        _ if requirements.dtype != dtype => format!("{mma}, widened to {}", requirements.dtype),
        _ if precision != Precision::Full && descriptor.is_scalar() => format!("{mma}, in full f32"),
        _ => mma.to_string(),
    })
}
