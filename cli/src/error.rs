//! Why a command stops, sorted by whose move it is. That decides the exit status.

use std::process::ExitCode;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The command line or a file is wrong.
    #[error("{0}")]
    BadInput(String),
    /// The request makes sense, but not for this device, plan or version.
    #[error("{0}")]
    Unsupported(String),
    /// A product came out wrong.
    #[error("{0}")]
    Wrong(String),
    /// A driver, the memory or the disk let a sound request down.
    #[error("{0}")]
    Failed(String),
    #[error("standard output was closed")]
    ClosedPipe,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn status(&self) -> ExitCode {
        match self {
            Self::BadInput(_) | Self::Unsupported(_) => ExitCode::from(2),
            Self::Wrong(_) | Self::Failed(_) | Self::ClosedPipe => ExitCode::FAILURE,
        }
    }
}

impl From<anygemm::Error> for Error {
    fn from(error: anygemm::Error) -> Self {
        match error {
            anygemm::Error::Invalid(message) => Self::BadInput(message),
            anygemm::Error::Unsupported(message) => Self::Unsupported(message),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// An [`Error::BadInput`] with a formatted message.
macro_rules! bad_input {
    ($($message:tt)+) => {
        $crate::error::Error::BadInput(format!($($message)+))
    };
}
pub(crate) use bad_input;
