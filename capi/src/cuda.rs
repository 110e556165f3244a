//! CUDA's streams and pointers, or an error in a build without them.
#![cfg_attr(not(feature = "cuda"), allow(unused_variables, unused_unsafe))]

use std::ffi::c_void;

use anygemm::{Device, Element, Layout, Result, View, ViewMut};

/// Defines each function as its body, on that function's terms, or as a refusal.
macro_rules! with_cuda {
    ($(fn $name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        pub unsafe fn $name<$($generics)*>($($argument: $type),*) -> Result<$result> {
            #[cfg(feature = "cuda")]
            // SAFETY: the caller keeps the terms of the function that is called.
            return unsafe { $body };
            #[cfg(not(feature = "cuda"))]
            Err(anygemm::Error::unsupported("this libanygemm_c has no CUDA: build it with its feature \"cuda\""))
        }
    )*};
}

with_cuda! {
    fn device[](ordinal: usize, stream: *mut c_void) -> Device { Device::from_raw_cuda(ordinal, stream) }
    fn on_stream[R](device: &Device, stream: *mut c_void, work: impl FnOnce() -> Result<R>) -> R {
        device.on_cuda_stream(stream, work)
    }
    fn view[T: Element](device: &Device, start: *const T, layout: Layout) -> View<'_, T> {
        View::from_cuda_pointer(device, start, layout)
    }
    fn view_mut[T: Element](device: &Device, start: *mut T, layout: Layout) -> ViewMut<'_, T> {
        ViewMut::from_cuda_pointer(device, start, layout)
    }
}
