//! anygemm's errors as Python's exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError, PyValueError};

pyo3::create_exception!(
    anygemm,
    Fault,
    PyValueError,
    "The data is at fault: an index or a group is out of range, or a whole number does not fit its result."
);

/// An error on its way to Python.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl From<anygemm::Error> for Error {
    fn from(error: anygemm::Error) -> Self {
        let message = error.to_string();
        Self(match error {
            anygemm::Error::Invalid(_) => PyValueError::new_err(message),
            anygemm::Error::Unsupported(_) => PyNotImplementedError::new_err(message),
            anygemm::Error::OutOfMemory(_) => PyMemoryError::new_err(message),
            anygemm::Error::Fault(_) => Fault::new_err(message),
            anygemm::Error::TuningFile(_) => PyOSError::new_err(message),
            _ => PyRuntimeError::new_err(message),
        })
    }
}

impl From<anygemm_files::Error> for Error {
    fn from(error: anygemm_files::Error) -> Self {
        Self(PyOSError::new_err(error.to_string()))
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// Returns one of Python's exceptions, with a formatted message.
macro_rules! raise {
    ($exception:ident, $($message:tt)+) => {
        return Err(pyo3::exceptions::$exception::new_err(format!($($message)+)).into())
    };
}
pub(crate) use raise;
