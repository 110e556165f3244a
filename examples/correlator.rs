//! A radio telescope's correlator. In each frequency channel it multiplies the samples of every pair of antennas, and
//! adds them up over time. The samples have 4 bits a part, and the result is Hermitian, so one triangle is enough.
//!
//! `cargo run --release --example correlator`

use std::f64::consts::TAU;

use anygemm::{Complex, ComplexI4, Device, Gemm, Triangle};

const CHANNELS: usize = 4;
const ANTENNAS: usize = 48;
const SAMPLES: usize = 2048;
/// The turns by which a source's wave reaches each antenna later than the one before.
const DELAY: f64 = 0.1;

/// What each antenna records of one faint source: its wave, in the receiver's own noise.
fn observe() -> Vec<ComplexI4> {
    let mut random = fastrand::Rng::with_seed(1);
    let source = Vec::from_iter((0..CHANNELS * SAMPLES).map(|_| random.f64()));
    let sample = |index: usize| {
        let (channel, antenna, time) = (index / SAMPLES / ANTENNAS, index / SAMPLES % ANTENNAS, index % SAMPLES);
        let wave = Complex::from_polar(2.0, TAU * (source[channel * SAMPLES + time] + DELAY * antenna as f64));
        let [re, im] = [wave.re, wave.im].map(|part| (part + 8.0 * (random.f64() - 0.5)).round() as i8);
        ComplexI4::saturating(Complex::new(re, im))
    };
    (0..CHANNELS * ANTENNAS * SAMPLES).map(sample).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::best()?;
    let samples = device.upload(&observe(), [CHANNELS, ANTENNAS, SAMPLES])?;
    let visibilities = Gemm::new(&samples, samples.t().conj()).triangle(Triangle::Lower);
    let visibilities = visibilities.compute::<Complex<i32>>()?.to_vec()?;

    // The noise averages out, and the phase between neighbours gives the direction of the source.
    let neighbours =
        |matrix: &[Complex<i32>]| (1..ANTENNAS).map(|row| matrix[row * ANTENNAS + row - 1]).sum::<Complex<i32>>();
    let total: Complex<i32> = visibilities.chunks(ANTENNAS * ANTENNAS).map(neighbours).sum();
    let delay = f64::from(total.im).atan2(total.re.into()) / TAU;
    println!("{device}: the wave reaches each antenna {delay:.4} turns after its neighbour");
    if (delay - DELAY).abs() < 0.005 { Ok(()) } else { Err(format!("it should be {DELAY}").into()) }
}
