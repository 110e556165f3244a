//! The native part of the Python package: it borrows arrays through DLPack and runs one product of up to two batch axes.
//! `anygemm/_core.pyi` states what it exports, and the Python beside that brings any other call into this form.

mod array;
mod devices;
mod dlpack;
mod errors;
mod multiply;
mod packed;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::array::Array;
    #[pymodule_export]
    use crate::devices::{resolve_device, synchronize};
    #[pymodule_export]
    use crate::errors::Fault;
    #[pymodule_export]
    use crate::multiply::{Formula, multiply};
    #[pymodule_export]
    use crate::packed::Packed;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
