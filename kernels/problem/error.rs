//! The one error type. Its variants say what is at fault; its messages give the values and the way out.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// Why a call failed. Each variant holds the [`Details`], which read as the message.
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
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong, and would be on any device.
    Invalid(Details),
    /// The request makes sense, but this device or this build cannot carry it out.
    Unsupported(Details),
    /// The driver or the device is not there.
    NoDriver(Details),
    /// The device has too little free memory. It still works.
    OutOfMemory(Details),
    /// The driver reported a failure.
    Driver(Details),
    /// The data is at fault: an index lies outside its table, groups pass the last row, or a whole number fits neither
    /// its output nor 64 bits. That call's outputs are not to be used; the device still works.
    ///
    /// The CPU returns it from that call. A GPU returns it from the next wait or download, or from a later call by the
    /// same thread once it is known, and that call is then not queued.
    Fault(Details),
    /// The tuning file is damaged, is from a newer version, or cannot be read or written. It is as it was.
    TuningFile(Details),
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::problem::Error::invalid(format!($($message)+)));
        }
    };
}
pub use require;

/// What an [`Error`] says. It prints as its message, and has the methods of `str`.
///
/// ```
/// use anygemm::{Device, Error};
///
/// let Err(Error::OutOfMemory(details)) = Device::cpu().zeros::<u8>([1 << 30, 1 << 30]) else { panic!() };
/// assert!(details.contains("cannot allocate"));
/// assert!(details.bytes() >= Some(1 << 60));
/// ```
#[derive(Clone)]
pub struct Details(Box<Facts>);

#[derive(Clone, Default)]
struct Facts {
    message: String,
    /// Where in the message the reason starts.
    reason: usize,
    code: Option<i64>,
    bytes: Option<usize>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Details {
    /// The message without the call that it is about, where it starts by naming one: a plan's refusal, or a fault.
    pub fn reason(&self) -> &str {
        &self[self.0.reason..]
    }

    /// The status that the driver returned: a `CUresult`, a `cl_int`, a `ze_result_t` or a `VkResult`.
    pub fn driver_code(&self) -> Option<i64> {
        self.0.code
    }

    /// The size of the allocation that failed.
    pub fn bytes(&self) -> Option<usize> {
        self.0.bytes
    }
}

impl<T: Into<String>> From<T> for Details {
    fn from(message: T) -> Self {
        Self(Box::new(Facts { message: message.into(), ..Facts::default() }))
    }
}

impl Deref for Details {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.message
    }
}

/// Sources cannot be compared, and the message repeats what they say.
impl PartialEq for Details {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Details {}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

macro_rules! variants {
    ($($variant:ident $constructor:ident,)*) => {
        impl Error {
            /// Its message and its facts, whichever variant it is.
            pub fn details(&self) -> &Details {
                let ($(Self::$variant(details))|*) = self;
                details
            }

            fn with(mut self, change: impl FnOnce(&mut Facts)) -> Self {
                let ($(Self::$variant(details))|*) = &mut self;
                change(&mut details.0);
                self
            }

            $(#[doc(hidden)]
            pub fn $constructor(message: impl Into<String>) -> Self {
                Self::$variant(message.into().into())
            })*
        }
    };
}
variants! {
    Invalid invalid,
    Unsupported unsupported,
    NoDriver no_driver,
    OutOfMemory out_of_memory,
    Driver driver,
    Fault fault,
    TuningFile tuning_file,
}

#[doc(hidden)]
impl Error {
    /// `device` could not allocate `bytes`; `limit` says what it has, where that is known.
    pub fn cannot_allocate(device: impl fmt::Display, bytes: usize, limit: &str) -> Self {
        let message = format!(
            "{device} cannot allocate {bytes} bytes{limit}: drop other matrices, or multiply in smaller blocks"
        );
        Self::out_of_memory(message).with_bytes(bytes)
    }

    /// Starts the message with the call that it is about.
    pub fn about(self, call: impl fmt::Display) -> Self {
        self.with(|facts| {
            let call = call.to_string();
            facts.reason += call.len();
            facts.message.insert_str(0, &call);
        })
    }

    pub fn with_code(self, code: impl Into<i64>) -> Self {
        self.with(|facts| facts.code = Some(code.into()))
    }

    pub fn with_bytes(self, bytes: usize) -> Self {
        self.with(|facts| facts.bytes = Some(bytes))
    }

    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.with(|facts| facts.source = Some(Arc::new(source)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.details())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.details().0.source.as_deref().map(|source| source as _)
    }
}
