//! The types that are narrower than f32. Each is widened without a branch, so that loops over it are vectorised.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use pulp::{Arch, Simd, WithSimd};

/// The elements that are widened at once: four of the widest vectors.
pub const CHUNK: usize = 64;

pub trait Narrow: bytemuck::Pod {
    /// The scale by which every value of the type must be divided to be exactly an f16, if there is one.
    const HALF_SCALE: Option<f32> = None;

    fn widen(self) -> f32;

    /// The bits of the f16 that is this value divided by `HALF_SCALE`.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 widens through f16"))]
    fn half(self) -> u16 {
        unreachable!("it has no scale")
    }
}

/// Evaluates `body` with a name for the narrow type that a `DType` stands for.
macro_rules! with_narrow {
    ($dtype:expr, |$name:ident| $body:expr) => {
        with_narrow!($dtype, $name, $body;
            F16 half::f16, Bf16 half::bf16, E4m3 float8::F8E4M3, E5m2 float8::F8E5M2, I8 i8, U8 u8,
            E8m0 $crate::runtime::cpu::narrow::E8m0)
    };
    ($dtype:expr, $name:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(kernels::problem::DType::$variant => {
                type $name = $type;
                $body
            })*
            other => unreachable!("{other} is not narrower than f32"),
        }
    };
}
pub(super) use with_narrow;

macro_rules! narrow {
    ($($type:ty: |$x:ident| $widened:expr $(, as half $half:expr, times $scale:literal)?;)*) => {$(
        impl Narrow for $type {
            #[inline(always)]
            fn widen(self) -> f32 {
                let $x = self;
                $widened
            }

            $(
                const HALF_SCALE: Option<f32> = Some($scale);

                #[inline(always)]
                fn half(self) -> u16 {
                    let $x = self;
                    $half
                }
            )?
        }
    )*};
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct E8m0(u8);

/// The least E8M0 is subnormal in f32, and the largest stands for NaN.
#[inline(always)]
pub fn widen_e8m0(bits: u8) -> f32 {
    f32::from_bits(u32::from(bits) << 23 | u32::from(bits == 0 || bits == u8::MAX) << 22)
}

narrow! {
    E8m0: |x| widen_e8m0(x.0);
    i8: |x| x.into();
    u8: |x| x.into();
    bf16: |x| f32::from_bits(u32::from(x.to_bits()) << 16);
    f16: |x| small_float(x.to_bits().into(), [5, 10], 0x7c00), as half x.to_bits(), times 1.0;
    F8E5M2: |x| small_float(x.to_bits().into(), [5, 2], 0x7c), as half u16::from(x.to_bits()) << 8, times 1.0;
    F8E4M3: |x| small_float(x.to_bits().into(), [4, 3], 0x7f), as half e4m3_as_half(x.to_bits()), times 256.0;
}

/// Converts e4m3 to a scaled f16, whose exponent has one more bit and a bias that is larger by 8.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 widens through f16"))]
fn e4m3_as_half(bits: u8) -> u16 {
    let moved = (i16::from(bits.cast_signed()) << 7).cast_unsigned() & 0xbf80;
    // Only NaN, which is all ones, carries into that bit.
    moved | ((moved + 0x80) & 0x4000)
}

/// Decodes a float with these many exponent and fraction bits, whose magnitudes from `special` up are infinite or NaN.
/// The types' own conversions branch, and so are not vectorised.
#[inline(always)]
fn small_float(bits: u32, [exponent, fraction]: [u32; 2], special: u32) -> f32 {
    let (width, bias) = (exponent + fraction, (1 << (exponent - 1)) - 1);
    let magnitude = bits & ((1 << width) - 1);
    let moved = magnitude << (23 - fraction);
    // Read as a normal number, a subnormal one lies halfway between its value and the least normal one.
    let (normal, least) = (f32::from_bits(moved + ((127 - bias) << 23)), f32::from_bits((128 - bias) << 23));
    let subnormal = f32::from_bits(moved + ((128 - bias) << 23)) - least;
    let widened = match magnitude {
        _ if magnitude >= special => moved | f32::INFINITY.to_bits(),
        _ if subnormal < normal => subnormal.to_bits(),
        _ => normal.to_bits(),
    };
    f32::from_bits(widened | bits >> width << 31)
}

#[cfg(target_arch = "x86_64")]
pulp::simd_type! {
    /// AVX2 with the conversion from f16, which pulp's own level lacks.
    struct Converting {
        avx2: "avx2",
        fma: "fma",
        f16c: "f16c",
    }
}

/// Runs `body` with the widest vectors, and with what [`widen_chunk`] needs.
pub fn dispatch<Body: WithSimd>(body: Body) -> Body::Output {
    let arch = Arch::new();
    #[cfg(target_arch = "x86_64")]
    if let (Arch::V3(simd), Some(converting)) = (arch, Converting::try_new()) {
        return converting.vectorize(
            #[inline(always)]
            || body.with_simd(simd),
        );
    }
    arch.dispatch(body)
}

/// Widens a chunk, with x86's own conversion from f16 where that applies.
#[inline(always)]
pub fn widen_chunk<S: Simd, T: Narrow>(chunk: &[T; CHUNK]) -> [f32; CHUNK] {
    #[cfg(target_arch = "x86_64")]
    if let Some(scale) = T::HALF_SCALE {
        use std::arch::x86_64::_mm256_cvtph_ps;

        use pulp::{cast, x86::V4};

        if let (16, Some(simd)) = (S::F32_LANES, V4::try_new()) {
            return by_halves::<T, 16>(chunk, scale, |halves| cast(simd.avx512f._mm512_cvtph_ps(cast(halves))));
        }
        if S::F32_LANES == 8 && Converting::is_available() {
            // SAFETY: the processor has the instruction.
            return by_halves::<T, 8>(chunk, scale, |halves| cast(unsafe { _mm256_cvtph_ps(cast(halves)) }));
        }
    }
    let mut wide = [0.0; CHUNK];
    for index in 0..CHUNK {
        wide[index] = chunk[index].widen();
    }
    wide
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn by_halves<T: Narrow, const LANES: usize>(
    chunk: &[T; CHUNK],
    scale: f32,
    convert: impl Fn([u16; LANES]) -> [f32; LANES],
) -> [f32; CHUNK] {
    let (mut halves, mut wide) = ([0; CHUNK], [0.0; CHUNK]);
    for index in 0..CHUNK {
        halves[index] = chunk[index].half();
    }
    for (wide, halves) in wide.as_chunks_mut().0.iter_mut().zip(halves.as_chunks().0) {
        *wide = convert(*halves);
    }
    if scale != 1.0 {
        wide.iter_mut().for_each(|number| *number *= scale);
    }
    wide
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Chunk<T>([T; CHUNK]);

    impl<T: Narrow> WithSimd for Chunk<T> {
        type Output = [f32; CHUNK];

        fn with_simd<S: Simd>(self, _: S) -> Self::Output {
            widen_chunk::<S, T>(&self.0)
        }
    }

    fn assert_widens<T: Narrow>(numbers: impl Iterator<Item = T>, reference: fn(T) -> f32) {
        let bits = |number: f32| if number.is_nan() { None } else { Some(number.to_bits()) };
        for &chunk in numbers.collect::<Vec<_>>().as_chunks::<CHUNK>().0 {
            let expected = chunk.map(reference).map(bits);
            assert_eq!(chunk.map(T::widen).map(bits), expected);
            assert_eq!(dispatch(Chunk(chunk)).map(bits), expected);
        }
    }

    #[test]
    fn every_small_float_widens_as_its_own_type_says() {
        assert_widens((0..=u16::MAX).map(bf16::from_bits), bf16::to_f32);
        assert_widens((0..=u16::MAX).map(f16::from_bits), f16::to_f32);
        assert_widens((0..=u8::MAX).map(F8E4M3::from_bits), |number| number.to_f32());
        assert_widens((0..=u8::MAX).map(F8E5M2::from_bits), |number| number.to_f32());
    }
}
