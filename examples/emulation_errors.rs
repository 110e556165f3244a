//! Measures the errors of native and of default products of wide floats, on data that is hard to emulate, and their
//! times. An error is the largest |result − truth| / Σ|a||b| among 48×48 elements, in units of 2⁻²⁴ or 2⁻⁵³.
//!
//! `cargo run --release --example emulation_errors -- [SIZE]`

use std::f64::consts::TAU;
use std::time::Instant;

use anygemm::{Complex, Device, Element, Gemm, Precision, Result, Times};
use rayon::prelude::*;

type Number = Complex<f64>;

const SAMPLED: usize = 48;

/// What a normally distributed element is multiplied by.
#[derive(Clone, Copy, Debug)]
enum Data {
    Normal,
    /// exp(φ·normal).
    Lognormal(f64),
    /// For each K, a power of two up to this in A, and its reciprocal in B.
    Graded(i32),
    /// One element of A is this.
    Special(f64),
}

/// The rows of A (0), or the columns of B (1).
fn draw(data: Data, side: usize, size: usize) -> Vec<Number> {
    let line = |line: usize| {
        let (mut random, mut grades) =
            (fastrand::Rng::with_seed((2 * line + side + 1) as u64), fastrand::Rng::with_seed(0));
        (0..size).map(move |k| {
            let mut normal = || Complex::from_polar((-2.0 * (1.0 - random.f64()).ln()).sqrt(), TAU * random.f64());
            let factor = match data {
                Data::Lognormal(phi) => (phi * normal().re).exp(),
                Data::Graded(span) => 2_f64.powi(grades.i32(-span..=span) * [1, -1][side]),
                Data::Special(value) if [side, line, k] == [0, 0, 7] => value,
                _ => 1.0,
            };
            normal() * factor
        })
    };
    (0..size).into_par_iter().flat_map_iter(line).collect()
}

/// Σ x·y − `start`, as accurate as in twice the precision.
fn excess(start: f64, terms: impl Iterator<Item = [f64; 2]>) -> f64 {
    let (sum, lost) = terms.fold((-start, 0.0), |(sum, lost): (f64, f64), [x, y]| {
        let (product, next) = (x * y, sum + x * y);
        let added = next - sum;
        (next, lost + x.mul_add(y, -product) + (sum - (next - added)) + (product - added))
    });
    sum + lost
}

fn error(row: &[Number], column: &[Number], found: Number) -> f64 {
    let pairs = || row.iter().zip(column);
    let re = excess(found.re, pairs().flat_map(|(a, b)| [[a.re, b.re], [-a.im, b.im]]));
    let im = excess(found.im, pairs().flat_map(|(a, b)| [[a.re, b.im], [a.im, b.re]]));
    re.hypot(im) / pairs().map(|(a, b)| a.norm() * b.norm()).sum::<f64>()
}

fn report<T: Element + Times<T>>(
    device: &Device,
    data: Data,
    drawn: &[Vec<Number>; 2],
    to: fn(Number) -> T,
    from: fn(T) -> Number,
) -> Result<()> {
    let (size, unit) =
        (drawn[0].len().isqrt(), if T::DTYPE.part().size() == 4 { f32::EPSILON.into() } else { f64::EPSILON } / 2.0);
    let [a, b] = drawn.each_ref().map(|numbers| numbers.par_iter().copied().map(to).collect::<Vec<_>>());
    let (left, right, mut d) =
        (device.upload(&a, [size, size])?, device.upload(&b, [size, size])?, device.zeros::<T>([size, size])?);
    print!("{} | {data:?}", T::DTYPE);
    for precision in [Precision::Native, Precision::Full] {
        let gemm = Gemm::new(&left, right.t()).precision(precision).prepare()?;
        gemm.run(&mut d).and_then(|()| device.synchronize())?;
        let start = Instant::now();
        (0..3).try_for_each(|_| gemm.run(&mut d)).and_then(|()| device.synchronize())?;
        let (time, results) = (start.elapsed() / 3, d.to_vec()?);

        let line = |of: &[T], line: usize| Vec::from_iter(of[line * size..][..size].iter().copied().map(from));
        let at =
            |[row, column]: [usize; 2]| error(&line(&a, row), &line(&b, column), from(results[row * size + column]));
        let places =
            (0..SAMPLED * SAMPLED).into_par_iter().map(|it| [it / SAMPLED, it % SAMPLED].map(|it| it * size / SAMPLED));
        let special = results.par_iter().filter(|&&result| !from(result).is_finite()).count();
        print!(" | {:.2} in {time:.2?}, {special} not finite", places.map(at).reduce(|| 0.0, f64::max) / unit);
    }
    println!();
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let size = std::env::args().nth(1).map_or(Ok(4096), |text| text.parse())?;
    let device = Device::best()?;
    println!("{device}\ntype | data | native | default");
    let spread = [1.0, 2.0, 4.0].map(Data::Lognormal).into_iter().chain([8, 20, 40].map(Data::Graded));
    for data in [Data::Normal].into_iter().chain(spread).chain([f64::INFINITY, f64::NAN].map(Data::Special)) {
        let drawn = [0, 1].map(|side| draw(data, side, size));
        let narrow = |z: Number| Complex::new(z.re as f32, z.im as f32);
        report(&device, data, &drawn, |z| z.re as f32, |x| f64::from(x).into())?;
        report(&device, data, &drawn, |z| z.re, Number::from)?;
        report(&device, data, &drawn, narrow, |z| Complex::new(z.re.into(), z.im.into()))?;
        report(&device, data, &drawn, |z| z, |z| z)?;
    }
    Ok(())
}
