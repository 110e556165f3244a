//! A blocked Cholesky factorisation, A = L·Lᵀ, in place on the best device. Only the small blocks on the diagonal visit
//! the host.
//!
//! `cargo run --release --example cholesky -- [SIZE]`

use anygemm::{Device, Each, Gemm, Result, Triangle, ViewMut, matmul};

const BLOCK: usize = 128;

/// The lower triangular L of a small row-major matrix.
fn factor_on_host(a: &[f64], size: usize) -> Vec<f64> {
    let mut l = vec![0.0; size * size];
    for row in 0..size {
        for column in 0..=row {
            let known: f64 = (0..column).map(|k| l[row * size + k] * l[column * size + k]).sum();
            let rest = a[row * size + column] - known;
            l[row * size + column] = if row == column { rest.sqrt() } else { rest / l[column * size + column] };
        }
    }
    l
}

/// The inverse of a small lower triangular matrix.
fn invert_on_host(l: &[f64], size: usize) -> Vec<f64> {
    let mut inverse = vec![0.0; size * size];
    for row in 0..size {
        for column in 0..=row {
            let known: f64 = (column..row).map(|k| l[row * size + k] * inverse[k * size + column]).sum();
            inverse[row * size + column] = (f64::from(row == column) - known) / l[row * size + row];
        }
    }
    inverse
}

/// Replaces a symmetric, positive definite matrix with its L.
fn factor(mut rest: ViewMut<'_, f64>) -> Result<()> {
    let device = rest.device();
    let zero = device.zeros::<f64>([1])?;
    while let size @ 1.. = rest.shape()[0].min(BLOCK) {
        let (top, bottom) = rest.split_at_row(size)?;
        let (mut corner, mut above) = top.split_at_column(size)?;
        let (mut panel, mut trailing) = bottom.split_at_column(size)?;

        let l = factor_on_host(&corner.view().to_vec()?, size);
        corner.write(&l)?;
        above.copy_from(&zero)?;
        let inverse = device.upload(&invert_on_host(&l, size), [size, size])?;
        panel.copy_from(&matmul(&panel, inverse.t())?)?;
        // The panel and the trailing matrix are blocks of one allocation. Only the lower triangle is read again.
        Gemm::new(&panel, panel.view().t()).alpha(-1).accumulate(1).triangle(Triangle::Lower).run(&mut trailing)?;
        rest = trailing;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let size: usize = std::env::args().nth(1).map_or(Ok(500), |text| text.parse())?;
    let device = Device::best()?;
    // The covariance of a process that forgets a tenth at each step.
    let elements = Vec::from_iter((0..size * size).map(|at| 0.9_f64.powi((at / size).abs_diff(at % size) as i32)));
    let (a, mut l) = (device.upload(&elements, [size, size])?, device.upload(&elements, [size, size])?);
    factor(l.view_mut())?;

    let error = Gemm::new(&l, l.t()).plus(-1, &a).epilogue(|difference| difference.largest_abs(Each::Call));
    let error = error.compute::<f64>()?.to_vec()?[0];
    println!("{device}: L·Lᵀ differs from the {size}×{size} matrix by at most {error:.1e}");
    if error < 1e-12 { Ok(()) } else { Err("that is too much".into()) }
}
