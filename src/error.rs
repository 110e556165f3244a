//! The one error type. Its variants say whose move it is; its messages give the values and the way out.

/// Why a call failed.
///
/// ```
/// use anygemm::{Device, Error};
///
/// let a = Device::cpu().zeros::<f32>([4, 8])?;
/// let error = anygemm::matmul(&a, &a).unwrap_err();
/// assert!(matches!(error, Error::Invalid(_)));
/// assert!(error.to_string().ends_with("did you mean b.t()?"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong, and would be on any device.
    #[error("{0}")]
    Invalid(String),
    /// The request makes sense, but this device or this build cannot carry it out.
    #[error("{0}")]
    Unsupported(String),
    /// The driver or the device is not there.
    #[error("{0}")]
    NoDriver(String),
    /// The device has too little free memory. It still works.
    #[error("{0}")]
    OutOfMemory(String),
    /// The driver reported a failure.
    #[error("{0}")]
    Driver(String),
    /// The data is at fault: an index lies outside its table, groups pass the last row, or a whole number fits neither
    /// its output nor 64 bits. That call's outputs are not to be used; the device still works.
    ///
    /// The CPU returns it from that call. A GPU returns it from the next wait or download, or from a later call by the
    /// same thread once it is known, and that call is then not queued.
    #[error("{0}")]
    Fault(String),
    /// The tuning file is damaged, is from a newer version, or cannot be read or written. It is as it was.
    #[error("{0}")]
    TuningFile(String),
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

impl Error {
    /// `device` could not allocate `bytes`; `limit` says what it has, where that is known.
    pub(crate) fn out_of_memory(device: impl std::fmt::Display, bytes: usize, limit: &str) -> Self {
        Self::OutOfMemory(format!(
            "{device} cannot allocate {bytes} bytes{limit}: drop other matrices, or multiply in smaller blocks"
        ))
    }
}
