//! Lowers OpenCL C to SPIR-V with the library of Intel's offline compiler, which needs no device.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::{Mutex, OnceLock};
use std::{ptr, slice};

use kernels::problem::{Error, Result};

use super::INTEL_PACKAGES;
use crate::cache::lock;

use libloading::Library;

pub const LIBRARY: &str = if cfg!(windows) { "ocloc64.dll" } else { "libocloc.so" };

/// `oclocInvoke`: a command line, then the count, contents, lengths and names of the sources, headers and outputs.
#[rustfmt::skip]
type Invoke = unsafe extern "C" fn(
    c_uint, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    *mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char,
) -> c_int;
type FreeOutput = unsafe extern "C" fn(*mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char) -> c_int;

pub struct Ocloc {
    invoke: Invoke,
    free_output: FreeOutput,
    /// Keeps the functions loaded. The compiler installs signal handlers while it works, so it runs once at a time.
    library: Mutex<Library>,
}

impl Ocloc {
    pub fn get() -> Result<&'static Self> {
        static OCLOC: OnceLock<Result<Ocloc, libloading::Error>> = OnceLock::new();
        // SAFETY: this is Intel's compiler, whose initialisers are safe to run, and each symbol has the type in
        // ocloc_api.h.
        let load = || unsafe {
            let library = Library::new(LIBRARY)?;
            let (invoke, free_output) = (*library.get("oclocInvoke")?, *library.get("oclocFreeOutput")?);
            Ok(Self { invoke, free_output, library: library.into() })
        };
        OCLOC.get_or_init(load).as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).map_or(error.to_string(), ToString::to_string);
            Error::no_driver(format!(
                "SPIR-V needs Intel's compiler, which does not load ({cause}): install intel-ocloc {INTEL_PACKAGES}"
            ))
        })
    }

    /// Compiles to SPIR-V. `device` is a chip's name or IP version, and decides which extensions the text may use.
    pub fn spirv(&self, text: &str, device: Option<&str>, options: &str) -> Result<Vec<u8>> {
        let command = ["ocloc", "compile", "-q", "-spv_only", "-file", "anygemm.cl", "-options", options];
        let command = command.into_iter().chain(device.into_iter().flat_map(|device| ["-device", device]));
        let (status, mut files) = self.run(command, c"anygemm.cl", text);
        let mut take = |suffix: &str| {
            files.iter().position(|(name, _)| name.ends_with(suffix)).map(|index| files.swap_remove(index).1)
        };
        take(".spv").filter(|_| status == 0).ok_or_else(|| {
            let log = take("stdout.log").unwrap_or_default();
            Error::driver(format!(
                "{LIBRARY} failed to compile a kernel (status {status}); a newer intel-ocloc may be needed: {}",
                String::from_utf8_lossy(&log).trim_matches(['\0', '\n'])
            ))
        })
    }

    /// Runs a command on one source, all in memory. Gives its status and the files that it wrote.
    fn run<'a>(
        &self,
        command: impl Iterator<Item = &'a str>,
        name: &CStr,
        text: &str,
    ) -> (c_int, Vec<(String, Vec<u8>)>) {
        let terminated = |text: &str| CString::new(text).expect("generated text has no zero byte");
        let (words, text): (Vec<_>, _) = (command.map(terminated).collect(), terminated(text));
        let arguments: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
        let (source, length) = (text.as_ptr().cast(), text.as_bytes_with_nul().len() as u64);
        let (mut count, mut contents, mut lengths, mut names) = (0, ptr::null_mut(), ptr::null_mut(), ptr::null_mut());

        let _turn = lock(&self.library);
        // SAFETY: each list has the length given beside it. The outputs are the library's until they are freed, and
        // are copied before that.
        unsafe {
            #[rustfmt::skip]
            let status = (self.invoke)(
                arguments.len() as c_uint, arguments.as_ptr(),
                1, &source, &length, &name.as_ptr(),
                0, ptr::null(), ptr::null(), ptr::null(),
                &mut count, &mut contents, &mut lengths, &mut names,
            );
            let copy = |index| {
                let name = CStr::from_ptr(*names.add(index)).to_string_lossy().into_owned();
                (name, slice::from_raw_parts(*contents.add(index), *lengths.add(index) as usize).to_vec())
            };
            let files = (0..count as usize).filter(|&index| *lengths.add(index) > 0).map(copy).collect();
            (self.free_output)(&mut count, &mut contents, &mut lengths, &mut names);
            (status, files)
        }
    }
}
