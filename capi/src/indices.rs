//! The gathers, scatters and groups of a call from C.

use anygemm::{DType, Device, Erased, Factor, Gemm, Result, with_element};

use crate::arguments::{Arguments, GROUP_ENDS, GROUPS_ALONG_K, PADDING, UNIQUE_INDICES};
use crate::matrix::{Described, Operand};
use crate::status::invalid;

/// Applies a method that takes indices, if there are any. It must stand in an `unsafe` block that vouches for them.
macro_rules! indexed {
    ($target:ident.$method:ident($indices:expr, $device:expr)) => {
        match $indices {
            Some(indices) => {
                with_element!(indices.dtype, I in [i32, u32, i64] => $target.$method(indices.view::<I>($device)?))
            }
            None => $target,
        }
    };
}

pub struct Indices {
    /// The lines and the matrices of A, B and D.
    chosen: [[Option<Operand>; 2]; 3],
    groups: Option<Operand>,
    flags: u32,
}

/// # Safety
/// `described` is null or points to a description.
unsafe fn optional(name: &str, described: *const Described) -> Result<Option<Operand>> {
    // SAFETY: the caller vouches for it.
    match (!described.is_null()).then(|| unsafe { Operand::read(name, described) }).transpose()? {
        Some(Operand { dtype, .. }) if !matches!(dtype, DType::I32 | DType::U32 | DType::I64) => {
            Err(invalid!("{name} is {dtype}, but must be i32, u32 or i64"))
        }
        indices => Ok(indices),
    }
}

impl Indices {
    /// # Safety
    /// The header's terms.
    pub unsafe fn read(args: &Arguments) -> Result<Self> {
        if args.groups.is_null() && args.flags & (GROUP_ENDS | GROUPS_ALONG_K) != 0 {
            return Err(invalid!("the flags describe groups, but args.groups is null: set it, or clear them"));
        }
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let chosen = [
                [optional("a_rows", args.a_rows)?, optional("a_batch", args.a_batch)?],
                [optional("b_columns", args.b_columns)?, optional("b_batch", args.b_batch)?],
                [optional("d_rows", args.d_rows)?, optional("d_batch", args.d_batch)?],
            ];
            Ok(Self { chosen, groups: optional("groups", args.groups)?, flags: args.flags })
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Operand> {
        self.chosen.as_flattened().iter().chain([&self.groups]).flatten()
    }

    /// The product of what is gathered of `a` and `b`, with its groups and its scatter.
    ///
    /// # Safety
    /// The header's terms for an input hold for each table during `'a`.
    pub unsafe fn product<'a>(&self, [a, b]: [Factor<'a, Erased>; 2], device: &'a Device) -> Result<Gemm<'a>> {
        let ([[a_rows, a_batch], [b_columns, b_batch], [d_rows, d_batch]], groups) = (&self.chosen, &self.groups);
        let has = |flag: u32| self.flags & flag != 0;
        // SAFETY: the caller vouches for the tables.
        let gemm = unsafe {
            let (a, b) = (indexed!(a.gather_rows(a_rows, device)), indexed!(b.gather_columns(b_columns, device)));
            let gemm = Gemm::new(indexed!(a.gather_batch(a_batch, device)), indexed!(b.gather_batch(b_batch, device)));
            let gemm = indexed!(gemm.scatter_rows(d_rows, device));
            let gemm = indexed!(gemm.scatter_batch(d_batch, device));
            match [GROUPS_ALONG_K, GROUP_ENDS].map(has) {
                [false, false] => indexed!(gemm.groups(groups, device)),
                [false, true] => indexed!(gemm.group_ends(groups, device)),
                [true, false] => indexed!(gemm.groups_along_k(groups, device)),
                [true, true] => indexed!(gemm.group_ends_along_k(groups, device)),
            }
        };
        let gemm = if has(PADDING) { gemm.padding() } else { gemm };
        Ok(if has(UNIQUE_INDICES) { gemm.unique_indices() } else { gemm })
    }
}
