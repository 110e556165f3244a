//! `anygemm_status` and `anygemm_last_error`: errors and panics become a status, and a text for the calling thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anygemm::{Error, Result};

/// `anygemm_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    Ok = 0,
    Invalid = 1,
    Unsupported = 2,
    NoDriver = 3,
    OutOfMemory = 4,
    Driver = 5,
    Internal = 6,
    Fault = 7,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => {
        anygemm::Error::invalid(format!($($message)+))
    };
}
pub(crate) use invalid;

/// Adds the operand's name to an error.
pub fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Invalid(message) => invalid!("{name}: {message}"),
        error => error,
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs the body of an exported function, and turns its error or panic into a status.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(error)) => {
            let status = match error {
                Error::Invalid(_) => Status::Invalid,
                Error::Unsupported(_) => Status::Unsupported,
                Error::NoDriver(_) => Status::NoDriver,
                Error::OutOfMemory(_) => Status::OutOfMemory,
                Error::Fault(_) => Status::Fault,
                _ => Status::Driver,
            };
            (status, error.to_string())
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (Status::Internal, format!("a bug in anygemm, which should be reported: {}", text.unwrap_or("a panic")))
        }
    };
    // A thread that is ending may have dropped its error text already.
    _ = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn anygemm_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_error() -> String {
        // SAFETY: the text stays valid until this thread's next failure.
        unsafe { std::ffi::CStr::from_ptr(anygemm_last_error()) }.to_str().unwrap().into()
    }

    #[test]
    fn a_panic_becomes_a_status_with_its_text() {
        assert_eq!(guard(|| panic!("lane {}", last_error().len())), Status::Internal);
        assert!(last_error().ends_with(": lane 0"));
    }

    #[test]
    fn each_thread_has_its_own_last_error() {
        assert_eq!(guard(|| Err(invalid!("ours"))), Status::Invalid);
        let theirs = || (last_error(), guard(|| Err(Error::no_driver("a\0b"))), last_error());
        assert_eq!(std::thread::spawn(theirs).join().unwrap(), (String::new(), Status::NoDriver, "a b".into()));
        assert_eq!((guard(|| Ok(())), last_error()), (Status::Ok, "ours".into()));
    }
}
