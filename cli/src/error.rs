//! The errors that stop a command, sorted by who can fix them. That decides the exit status.

use std::process::ExitCode;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The command line or a file is wrong.
    #[error("{0}")]
    BadInput(String),
    /// The request makes sense, but not for this device, plan or version.
    #[error("{0}")]
    Unsupported(anygemm::Details),
    /// The tuning file cannot be used.
    #[error("{0}")]
    TuningFile(String),
    /// A product came out wrong.
    #[error("{0}")]
    Wrong(String),
    /// A driver, the memory or the disk let a sound request down.
    #[error("{0}")]
    Failed(String),
    #[error("standard output was closed")]
    ClosedPipe,
    #[error("interrupted: the results are those that had finished")]
    Interrupted,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The status that shells give to a process that Ctrl-C ends.
    pub const INTERRUPTED: u8 = 130;

    /// Whether the request was turned down, as opposed to going wrong.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::BadInput(_) | Self::Unsupported(_))
    }

    /// The message without the plan and the problem that the planner's refusals start with.
    pub fn reason(&self) -> String {
        if let Self::Unsupported(details) = self { details.reason().into() } else { self.to_string() }
    }

    /// Why a plan's row has no time.
    pub fn verdict(&self) -> String {
        match self {
            Self::Wrong(fault) => format!("wrong result: {fault}"),
            _ if self.is_refusal() => format!("cannot exist: {}", self.reason()),
            _ => format!("failed: {self}"),
        }
    }

    pub fn status(&self) -> ExitCode {
        match self {
            Self::BadInput(_) | Self::Unsupported(_) | Self::TuningFile(_) => ExitCode::from(2),
            Self::Wrong(_) | Self::Failed(_) | Self::ClosedPipe => ExitCode::FAILURE,
            Self::Interrupted => ExitCode::from(Self::INTERRUPTED),
        }
    }
}

impl From<anygemm::Error> for Error {
    fn from(error: anygemm::Error) -> Self {
        match error {
            anygemm::Error::Invalid(message) | anygemm::Error::Fault(message) => Self::BadInput(message.to_string()),
            anygemm::Error::TuningFile(message) => Self::TuningFile(message.to_string()),
            anygemm::Error::Unsupported(details) => Self::Unsupported(details),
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
