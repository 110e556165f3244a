//! The machine's vector instructions, chosen at run time: the `gemm` crate's kernels for f32 and f64, and loops that
//! the compiler vectorises for each instruction set.

use gemm_common::Parallelism;
use kernels::problem::epilogue::Host;

/// Up to this many rows or columns, a product's time goes into reading its other operand.
pub const THIN: usize = 16;
/// Up to this many elements of D, `gemm` takes dot products along K where it can, and so packs nothing.
const DOT_PRODUCTS: usize = 256;

/// Runs `body` as compiled for the widest vectors that there are. It, and all that it calls, must be inlined.
#[inline(always)]
pub fn vectorised<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

/// Asks the cache for a line, which need not exist.
#[inline(always)]
pub fn prefetch(_address: *const u8) {
    // SAFETY: a prefetch may name any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// A strided batch of matrices: its first element, and its row, column and matrix strides in elements.
#[derive(Clone, Copy)]
pub struct Strided<T> {
    pub first: *mut T,
    pub strides: [usize; 2],
    pub next: usize,
}

impl<T> Strided<T> {
    fn t(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// The sub-matrices that start at a given matrix, row and column.
    pub fn at(self, [matrix, row, column]: [usize; 3]) -> Self {
        let elements = matrix * self.next + row * self.strides[0] + column * self.strides[1];
        Self { first: self.first.wrapping_add(elements), ..self }
    }
}

/// `gemm`'s entry point: the sizes; D, whether it is read, A and B, with their column and row strides; the scale
/// factors of D and of A·B; three conjugations; and the threads.
#[rustfmt::skip]
type Entry<T> = unsafe fn(
    usize, usize, usize, *mut T, isize, isize, bool, *const T, isize, isize, *const T, isize, isize, T, T,
    bool, bool, bool, Parallelism,
);

/// An accumulator type.
pub trait Float: Host {
    fn entry() -> Entry<Self>;
}

impl Float for f32 {
    fn entry() -> Entry<Self> {
        gemm_f32::gemm::f32::get_gemm_fn()
    }
}

impl Float for f64 {
    fn entry() -> Entry<Self> {
        gemm_f64::gemm::f64::get_gemm_fn()
    }
}

/// D = `sign`·A·B, plus what D held if it `adds`. The threads do not change the result.
#[derive(Clone, Copy)]
pub struct Multiply {
    /// The batch size, M, N and K.
    pub sizes: [usize; 4],
    pub sign: f64,
    pub adds: bool,
    pub threads: Parallelism,
}

impl Multiply {
    /// # Safety
    ///
    /// Each matrix must have these sizes. D's elements must be distinct, and nothing else may use them meanwhile.
    pub unsafe fn run<T: Float>(self, [a, b, d]: [Strided<T>; 3]) {
        let Self { sizes: [matrices, m, n, k], sign, adds, threads } = self;
        // The kernels' vectors run down D's columns.
        let ([m, n], [a, b, d]) =
            if d.strides[1] < d.strides[0] { ([n, m], [b.t(), a.t(), d.t()]) } else { ([m, n], [a, b, d]) };
        let (least, along_k) = (m.min(n).max(1), a.strides[1] == 1 && b.strides[0] == 1);
        let most =
            if along_k && (2..=THIN).contains(&least) && k >= DOT_PRODUCTS { DOT_PRODUCTS / least } else { m.max(n) };
        let [[a_row, a_column], [b_row, b_column], [d_row, d_column]] =
            [a, b, d].map(|matrix| matrix.strides.map(usize::cast_signed));
        let entry = T::entry();
        for row in (0..m).step_by(most.max(1)) {
            for column in (0..n).step_by(most.max(1)) {
                for matrix in 0..matrices {
                    // SAFETY: these are parts of the caller's matrices.
                    #[rustfmt::skip]
                    unsafe {
                        entry(
                            most.min(m - row), most.min(n - column), k,
                            d.at([matrix, row, column]).first, d_column, d_row, adds,
                            a.at([matrix, row, 0]).first, a_column, a_row,
                            b.at([matrix, 0, column]).first, b_column, b_row,
                            T::from_double(1.0), T::from_double(sign), false, false, false, threads,
                        );
                    };
                }
            }
        }
    }
}
