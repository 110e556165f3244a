//! Compiles CUDA C++ with NVRTC, which is given no header of the toolkit's.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The PTX of `source`, or the compiler's log.
pub fn compile(root: &Path, source: &str, options: &[&str]) -> Result<String, String> {
    let source = CString::new(source).unwrap();
    let options: Vec<_> = options.iter().map(|&option| CString::new(option).unwrap()).collect();
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the functions have the types in nvrtc.h, each string outlives its call, and each buffer has the size that
    // NVRTC asks for. The libraries stay loaded, since other threads may be using them.
    unsafe {
        let open = |name: &str| &*Box::leak(Box::new(Library::new(root.join("lib").join(name)).unwrap()));
        let [_, nvrtc] = ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"].map(open);
        macro_rules! call {
            ($name:expr, $($argument:expr => $type:ty),*) => {
                nvrtc.get::<unsafe extern "C" fn($($type),*) -> i32>($name).unwrap()($($argument),*)
            };
        }
        let mut program = ptr::null_mut();
        call!(
            "nvrtcCreateProgram", &mut program => *mut Program, source.as_ptr() => *const c_char,
            c"user.cu".as_ptr() => *const c_char, 0 => i32, ptr::null() => Strings, ptr::null() => Strings
        );
        let status =
            call!("nvrtcCompileProgram", program => Program, options.len() as i32 => i32, options.as_ptr() => Strings);
        let (getter, mut size) = (if status == 0 { "nvrtcGetPTX" } else { "nvrtcGetProgramLog" }, 0);
        call!(format!("{getter}Size").as_str(), program => Program, &mut size => *mut usize);
        let mut text = vec![0; size + 1];
        call!(getter, program => Program, text.as_mut_ptr() => *mut u8);
        call!("nvrtcDestroyProgram", &mut program => *mut Program);
        let text = CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().into_owned();
        if status == 0 { Ok(text) } else { Err(text) }
    }
}
