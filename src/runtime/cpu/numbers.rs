//! Arrays of the numbers that epilogues are computed in, whose type is known only at run time.

use kernels::problem::epilogue::Host;

/// Evaluates an expression in which `$name` is the Rust type of a node's or an accumulator's `DType`.
macro_rules! with_number {
    ($dtype:expr, |$name:ident| $body:expr) => {
        with_number!($dtype, $name, $body, F32 f32, F64 f64, I32 i32, U32 u32, I64 i64)
    };
    ($dtype:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(kernels::problem::DType::$variant => {
                type $name = $type;
                $body
            })*
            other => unreachable!("nothing is computed in {other}"),
        }
    };
}
pub(super) use with_number;

/// A type that [`Numbers`] has an array of.
pub trait Number: Host {
    fn of(numbers: &Numbers) -> &Vec<Self>;
    fn of_mut(numbers: &mut Numbers) -> &mut Vec<Self>;
}

macro_rules! arrays {
    ($($type:ident),*) => {
        /// One array for each number type. Only one of them is in use at a time.
        #[derive(Default)]
        pub struct Numbers {
            $($type: Vec<$type>,)*
        }

        $(impl Number for $type {
            fn of(numbers: &Numbers) -> &Vec<Self> {
                &numbers.$type
            }

            fn of_mut(numbers: &mut Numbers) -> &mut Vec<Self> {
                &mut numbers.$type
            }
        })*
    };
}
arrays!(f32, f64, i32, u32, i64);

impl<N: Number> From<Vec<N>> for Numbers {
    fn from(array: Vec<N>) -> Self {
        let mut numbers = Self::default();
        *N::of_mut(&mut numbers) = array;
        numbers
    }
}

/// A number as the value of a fault: an i64, or the bits of a float.
pub fn fault_bits<N: Host>(number: N) -> u64 {
    match size_of::<N>() {
        _ if N::DTYPE.is_integer() => number.whole().cast_unsigned(),
        4 => bytemuck::cast::<N, u32>(number).into(),
        _ => bytemuck::cast(number),
    }
}
