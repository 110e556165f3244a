//! What each real type can hold, how a value rounds to it, and its bytes. A complex type is two of its parts.
//! The rounding is stated here and not asked of the library, since the checker judges the library's by it.

use std::sync::LazyLock;

use anygemm::{DType, bf16, f16};

const EXPONENT_MASK: u64 = 0x7ff << 52;
const SIGN_OF_FP8: u8 = 0x80;

/// The values of a real type.
#[derive(Clone, Copy)]
pub struct Format {
    /// The bits of the significand, the hidden one included; of an integer, those of its magnitude.
    precision: u32,
    /// The distance from 0 to the next value.
    pub tiniest: f64,
    pub least: f64,
    pub greatest: f64,
    /// Whether a value out of range is clamped, instead of becoming infinite.
    pub saturates: bool,
    integer: bool,
}

impl Format {
    /// The format of `dtype`, or of its parts.
    pub fn of(dtype: DType) -> Self {
        let float = |precision, tiniest: f64, greatest: f64, saturates| Self {
            precision,
            tiniest,
            least: -greatest,
            greatest,
            saturates,
            integer: false,
        };
        let integer = |precision, least: f64, greatest: f64| Self {
            least,
            integer: true,
            ..float(precision, 1.0, greatest, true)
        };
        match dtype.part() {
            DType::E4m3 => float(4, 1.0 / 512.0, 448.0, true),
            DType::E5m2 => float(3, 1.0 / 65_536.0, 57_344.0, true),
            DType::Bf16 => float(8, f32::from_bits(1 << 16).into(), f32::from_bits(0x7f7f << 16).into(), false),
            DType::F16 => float(11, 1.0 / 16_777_216.0, 65_504.0, false),
            DType::F32 => float(24, f32::from_bits(1).into(), f32::MAX.into(), false),
            DType::F64 => float(53, f64::from_bits(1), f64::MAX, false),
            DType::I8 => integer(7, -128.0, 127.0),
            DType::U8 => integer(8, 0.0, 255.0),
            DType::I32 => integer(31, i32::MIN.into(), i32::MAX.into()),
            DType::U32 => integer(32, 0.0, u32::MAX.into()),
            DType::I64 => integer(63, i64::MIN as f64, (i64::MAX as f64).next_down()),
            other => unreachable!("{other} has no format, although a test holds them against DType::ALL"),
        }
    }

    /// The magnitude below which the type holds every integer, apart from negative ones if it is unsigned.
    pub fn exact_below(self) -> f64 {
        (1_u64 << self.precision) as f64
    }

    /// The most that rounding changes a normal value, relatively.
    pub fn roundoff(self) -> f64 {
        if self.integer { 0.0 } else { self.exact_below().recip() }
    }

    /// Rounds once, to nearest and a tie to even. NaN is 0 to an integer.
    pub fn round(self, value: f64) -> f64 {
        let near = self.round_unbounded(value);
        match self.saturates {
            true if self.integer && near.is_nan() => 0.0,
            true => near.clamp(self.least, self.greatest),
            false if near.abs() > self.greatest => near * f64::INFINITY,
            false => near,
        }
    }

    /// Whether rounding would clamp `value` or make it infinite.
    pub fn overflows(self, value: f64) -> bool {
        let near = self.round_unbounded(value);
        let outside = near < self.least || near > self.greatest;
        outside && (self.saturates || value.is_finite()) || self.integer && value.is_nan()
    }

    fn round_unbounded(self, value: f64) -> f64 {
        let binade = f64::from_bits(value.to_bits() & EXPONENT_MASK);
        let step = (binade * (2.0 * self.roundoff())).max(self.tiniest);
        if value.is_finite() { (value / step).round_ties_even() * step } else { value }
    }
}

/// The value of each fp8 code. The finite codes from 0 up are in ascending order.
fn fp8_values(dtype: DType) -> &'static [f64; 256] {
    static TABLES: LazyLock<[[f64; 256]; 2]> = LazyLock::new(|| {
        let e4m3 = |code: usize| {
            let magnitude = match (code >> 3 & 15, code & 7) {
                (15, 7) => f64::NAN,
                (0, fraction) => fraction as f64 / 512.0,
                (exponent, fraction) => ((8 + fraction) << exponent) as f64 / 1024.0,
            };
            if code < SIGN_OF_FP8.into() { magnitude } else { -magnitude }
        };
        [std::array::from_fn(e4m3), std::array::from_fn(|code| f16::from_bits((code as u16) << 8).into())]
    });
    &TABLES[usize::from(dtype == DType::E5m2)]
}

/// Fills `line` with the numbers that `bytes` holds from the `start`th on, `stride` apart.
pub fn load(dtype: DType, bytes: &[u8], start: usize, stride: usize, line: &mut [f64]) {
    macro_rules! each {
        ($decode:expr) => {{
            let (numbers, mut position) = (bytes.as_chunks().0, start);
            for value in line {
                *value = f64::from($decode(numbers[position]));
                position += stride;
            }
        }};
    }
    match dtype.part() {
        DType::E4m3 | DType::E5m2 => {
            let values = fp8_values(dtype);
            each!(|[code]: [u8; 1]| values[usize::from(code)])
        }
        DType::Bf16 => each!(|bytes| bf16::from_ne_bytes(bytes).to_f32_const()),
        DType::F16 => each!(|bytes| f16::from_ne_bytes(bytes).to_f32_const()),
        DType::F32 => each!(f32::from_ne_bytes),
        DType::F64 => each!(f64::from_ne_bytes),
        DType::I8 => each!(i8::from_ne_bytes),
        DType::U8 => each!(u8::from_ne_bytes),
        DType::I32 => each!(i32::from_ne_bytes),
        DType::U32 => each!(u32::from_ne_bytes),
        DType::I64 => each!(|bytes| i64::from_ne_bytes(bytes) as f64),
        other => unreachable!("{other} cannot be read, although a test holds this against DType::ALL"),
    }
}

/// Rounds `value` into the bytes of one number, and returns what it became.
pub fn store(dtype: DType, value: f64, bytes: &mut [u8]) -> f64 {
    let near = Format::of(dtype).round(value);
    match dtype.part() {
        DType::E4m3 if near.is_nan() => bytes[0] = anygemm::F8E4M3::NAN.to_bits(),
        DType::E5m2 if near.is_nan() => bytes[0] = anygemm::F8E5M2::NAN.to_bits(),
        DType::E4m3 | DType::E5m2 => {
            let code = fp8_values(dtype)[..SIGN_OF_FP8.into()].partition_point(|&lower| lower < near.abs());
            bytes[0] = code as u8 | if near.is_sign_negative() { SIGN_OF_FP8 } else { 0 };
        }
        DType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(near as f32).to_ne_bytes()),
        DType::F16 => bytes.copy_from_slice(&f16::from_f32(near as f32).to_ne_bytes()),
        DType::F32 => bytes.copy_from_slice(&(near as f32).to_ne_bytes()),
        DType::F64 => bytes.copy_from_slice(&near.to_ne_bytes()),
        DType::I8 | DType::U8 => bytes[0] = near as i64 as u8,
        DType::I32 | DType::U32 => bytes.copy_from_slice(&(near as i64 as u32).to_ne_bytes()),
        DType::I64 => bytes.copy_from_slice(&(near as i64).to_ne_bytes()),
        other => unreachable!("{other} cannot be written, although a test holds this against DType::ALL"),
    }
    near
}

/// The bytes of an element that no correct product leaves: a NaN that arithmetic does not produce, or a large odd
/// integer.
pub fn canary(dtype: DType) -> Vec<u8> {
    let part: &[u8] = match dtype.part() {
        DType::E4m3 => &[0xff],
        DType::E5m2 => &[0x7d],
        DType::Bf16 => &0x7fc5_u16.to_ne_bytes(),
        DType::F16 => &0x7e5a_u16.to_ne_bytes(),
        DType::F32 => &0x7fc5_a5a5_u32.to_ne_bytes(),
        DType::F64 => &0x7ffd_a5a5_a5a5_a5a5_u64.to_ne_bytes(),
        _ => &[0x5b],
    };
    part.repeat(dtype.size() / part.len())
}

/// How many real numbers an element is.
pub fn parts(dtype: DType) -> usize {
    1 + usize::from(dtype.is_complex())
}

/// A value of `dtype`, in the fewest digits that identify it.
pub fn show(dtype: DType, value: f64) -> String {
    match dtype.part() {
        DType::F64 => format!("{value:?}"),
        _ if dtype.is_integer() => format!("{}", value + 0.0),
        _ => format!("{:?}", value as f32),
    }
}

#[cfg(test)]
mod tests {
    use anygemm::{F8E4M3, F8E5M2};

    use super::*;

    fn read(dtype: DType, bytes: &[u8]) -> f64 {
        let mut line = [0.0];
        load(dtype, bytes, 0, 1, &mut line);
        line[0]
    }

    #[test]
    fn every_type_holds_its_limits_and_every_float_has_a_nan_for_a_canary() {
        for &dtype in DType::ALL {
            let (format, mut bytes) = (Format::of(dtype), vec![0; dtype.part().size()]);
            for value in [format.least, 0.0, format.tiniest, 1.0, format.greatest] {
                assert_eq!([store(dtype, value, &mut bytes), read(dtype, &bytes)], [value; 2], "{dtype}");
            }
            assert_eq!(read(dtype, &canary(dtype)).is_nan(), !dtype.is_integer(), "{dtype}");
        }
    }

    #[test]
    fn fp8_has_the_values_of_the_librarys_types() {
        for code in 0..=u8::MAX {
            let theirs = [F8E4M3::from_bits(code).to_f64(), F8E5M2::from_bits(code).to_f64()];
            for (dtype, theirs) in [DType::E4m3, DType::E5m2].into_iter().zip(theirs) {
                let ours = read(dtype, &[code]);
                assert!(ours == theirs || !ours.is_finite() && !theirs.is_finite(), "{dtype} {code:#x}");
            }
        }
    }

    #[test]
    fn a_stored_fp8_nan_is_one_that_the_librarys_types_know() {
        let [e4m3, e5m2] = [DType::E4m3, DType::E5m2].map(|dtype| {
            let mut bytes = [0];
            store(dtype, f64::NAN, &mut bytes);
            bytes[0]
        });
        assert!(F8E4M3::from_bits(e4m3).is_nan() && F8E5M2::from_bits(e5m2).is_nan());
    }

    #[test]
    fn a_tie_rounds_to_even_and_a_double_just_past_it_away() {
        let round = |dtype, value| Format::of(dtype).round(value);
        assert_eq!([2049.0, 2_049.000_000_001].map(|value| round(DType::F16, value)), [2048.0, 2050.0]);
        assert_eq!(round(DType::Bf16, -258.999_999_999), -258.0);
        assert_eq!([17.0, 19.0].map(|value| round(DType::E4m3, value)), [16.0, 20.0]);
        assert_eq!([0.5, 1.5, -2.5].map(|value| round(DType::I8, value)), [0.0, 2.0, -2.0]);
        assert_eq!(round(DType::F64, 0.1), 0.1);
    }

    #[test]
    fn integers_and_fp8_saturate_and_other_floats_overflow() {
        let rounded = [DType::I8, DType::U8, DType::E4m3, DType::F16].map(|dtype| Format::of(dtype).round(-1e6));
        assert_eq!(rounded, [-128.0, 0.0, -448.0, f64::NEG_INFINITY]);
        assert_eq!(Format::of(DType::I32).round(f64::NAN), 0.0);
    }
}
