//! Times the CPU backend: f32 and f64 against the `gemm` crate on the same memory, and the other types against f32 or,
//! if they are complex, against c32. The sides take turns, and each keeps its least time of several passes over all rows, so
//! that other work on the machine matters less.
//!
//! `cargo bench --bench cpu -- [PASSES] [TEXT THAT A ROW MUST CONTAIN]`

use std::time::{Duration, Instant};

use anygemm::{Complex, Device, Element, F8E4M3, F8E5M2, Gemm, Layout, Times, View, ViewMut, bf16, f16};
use gemm::Parallelism;
use rayon::prelude::*;

/// Batch, M, N and K.
const SHAPES: [[usize; 4]; 11] = [
    [1, 2048, 2048, 2048],
    [1, 1024, 1024, 1024],
    [1, 1000, 1000, 1000],
    [1, 256, 256, 256],
    [1, 1, 4096, 4096],
    [1, 1, 1024, 1024],
    [1, 8, 4096, 4096],
    [1, 64, 4096, 4096],
    [32, 256, 256, 64],
    [512, 64, 64, 64],
    [8192, 16, 16, 16],
];

/// How long the sides of a row take turns in one pass.
const VISIT: Duration = Duration::from_secs(1);

/// A and D are row-major.
#[derive(Clone, Copy)]
struct Shape {
    sizes: [usize; 4],
    b_by_rows: bool,
}

impl Shape {
    fn name(self) -> String {
        let [batch, m, n, k] = self.sizes;
        let batch = if batch > 1 { format!(", batch {batch}") } else { String::new() };
        format!("{m}×{n}×{k}{batch} | {}", if self.b_by_rows { "rr" } else { "rc" })
    }
}

/// A, B and D.
struct Matrices<T, D>(Shape, Vec<T>, Vec<T>, Vec<D>);

impl<T: Times<T>> Matrices<T, T::Output> {
    fn new(shape: Shape, from: fn(f32) -> T) -> Self {
        let [batch, m, n, k] = shape.sizes;
        let values: Vec<_> = (0..31).map(|index| from((index * 14 % 31) as f32 - 15.0)).collect();
        let numbers = |count: usize| values.iter().copied().cycle().take(count).collect();
        Self(shape, numbers(batch * m * k), numbers(batch * k * n), bytemuck::zeroed_vec(batch * m * n))
    }

    fn ours(&mut self) -> Duration {
        let Self(Shape { sizes: [batch, m, n, k], b_by_rows }, a, b, d) = self;
        let layout = if *b_by_rows { Layout::from([*batch, *k, *n]) } else { Layout::from([*batch, *n, *k]).t() };
        let (a, b) = (View::from_slice(a, [*batch, *m, *k]).unwrap(), View::from_slice(b, layout).unwrap());
        let (gemm, d) = (Gemm::new(a, b).prepare().unwrap(), ViewMut::from_slice(d, [*batch, *m, *n]).unwrap());
        time(|| gemm.run(d).unwrap())
    }
}

impl<T: Element + From<f32>> Matrices<T, T> {
    /// With the crate's own threads, or with a thread for each matrix.
    fn theirs(&mut self, parallelism: Parallelism) -> Duration {
        let Self(Shape { sizes: [_, m, n, k], b_by_rows }, a, b, d) = self;
        let (m, n, k) = (*m, *n, *k);
        let [down, along] = if *b_by_rows { [n as isize, 1] } else { [1, k as isize] };
        let multiply = |(index, d): (usize, &mut [T])| {
            let (a, b) = (&a[index * m * k..][..m * k], &b[index * k * n..][..k * n]);
            // SAFETY: each slice holds a dense matrix of these sizes.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    m, n, k, d.as_mut_ptr(), 1, n as isize, false, a.as_ptr(), 1, k as isize, b.as_ptr(), along, down,
                    T::from(0.0), T::from(1.0), false, false, false, parallelism,
                )
            };
        };
        time(|| match parallelism {
            Parallelism::None => d.par_chunks_mut(m * n).enumerate().for_each(multiply),
            Parallelism::Rayon(_) => d.chunks_mut(m * n).enumerate().for_each(multiply),
        })
    }
}

fn time(call: impl FnOnce()) -> Duration {
    let start = Instant::now();
    call();
    start.elapsed()
}

/// Something to time, which owns its matrices.
type Side = Box<dyn FnMut() -> [Duration; 2]>;

fn alone<T: Times<T>>(shape: Shape, from: fn(f32) -> T) -> Side {
    let mut matrices = Matrices::new(shape, from);
    Box::new(move || [matrices.ours().min(matrices.ours()), Duration::MAX])
}

/// The second time is the better of the crate's two ways.
fn against_gemm<T: Times<T, Output = T> + From<f32>>(shape: Shape) -> Side {
    let mut matrices = Matrices::new(shape, T::from);
    Box::new(move || {
        let ways = [Parallelism::None, Parallelism::Rayon(0)];
        let turns = ways.map(|way| [matrices.ours(), matrices.theirs(way), matrices.theirs(way), matrices.ours()]);
        [[0, 3], [1, 2]].map(|side| turns.iter().flat_map(|turn| side.map(|index| turn[index])).min().unwrap())
    })
}

/// Lowers each side's `least` seconds.
fn visit(shape: Shape, least: &mut [[f64; 2]; 10]) {
    let mut sides = [
        against_gemm::<f32>(shape),
        against_gemm::<f64>(shape),
        alone(shape, bf16::from_f32),
        alone(shape, f16::from_f32),
        alone(shape, F8E4M3::from_f32),
        alone(shape, F8E5M2::from_f32),
        alone(shape, |number| number as i8),
        alone(shape, |number| number.abs() as u8),
        alone(shape, |number| Complex::new(number, -number)),
        alone(shape, |number| Complex::new(number as i8, -number as i8)),
    ];
    let start = Instant::now();
    while start.elapsed() < VISIT {
        for (side, least) in sides.iter_mut().zip(&mut *least) {
            least.iter_mut().zip(side()).for_each(|(least, time)| *least = least.min(time.as_secs_f64()));
        }
    }
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let passes: u32 = arguments.next().map_or(3, |text| text.parse().expect("the number of passes"));
    let wanted = arguments.next().unwrap_or_default();
    let shapes = SHAPES.into_iter().flat_map(|sizes| [false, true].map(|b_by_rows| Shape { sizes, b_by_rows }));
    let mut rows: Vec<_> =
        shapes.filter(|shape| shape.name().contains(&wanted)).map(|shape| (shape, [[f64::MAX; 2]; 10])).collect();
    for pass in 1..=passes {
        eprintln!("pass {pass} of {passes}");
        rows.iter_mut().for_each(|(shape, least)| visit(*shape, least));
    }

    println!("{}, {} threads\n", Device::cpu(), rayon::current_num_threads());
    println!(
        "| M×N×K | Layout | f32, µs | f32 ÷ `gemm` | f64 ÷ `gemm` | bf16 | f16 | e4m3 | e5m2 | i8 | u8 | c32 | ci8 ÷ c32 |"
    );
    println!("|{}", "---|".repeat(13));
    for (shape, least) in rows {
        let [single, double, .., complex, complex_bytes] = least;
        let others = least[2..9].iter().map(|times| times[0] / single[0]).chain([complex_bytes[0] / complex[0]]);
        let ratios = [single, double].map(|[ours, theirs]| ours / theirs).into_iter().chain(others);
        let ratios: String = ratios.map(|ratio| format!(" {ratio:.2} |")).collect();
        println!("| {} | {:.0} |{ratios}", shape.name(), single[0] * 1e6);
    }
}
