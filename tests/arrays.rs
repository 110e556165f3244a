//! Matrices of `nalgebra` and `faer` as operands and outputs, against their own elements.

use anygemm::{Device, Gemm, Result, View, ViewMut, matmul};
use testkit::assert_error;

fn number(row: usize, column: usize) -> f64 {
    (row * 7 + column * column) as f64 - 9.0
}

#[test]
fn blocks_of_a_nalgebra_matrix_are_an_input_and_the_output() -> Result<()> {
    let mut x = nalgebra::DMatrix::from_fn(6, 5, number);
    let (top, rest) = x.rows_range_pair_mut(..2, 4..);
    let (w, before) = (nalgebra::Matrix5::from_fn(number), top.clone_owned());
    Gemm::new(View::try_from(&top)?, View::try_from(&w)?).run(ViewMut::try_from(rest)?)?;
    assert_eq!(x.rows(4, 2), &before * w);
    assert_eq!(x.rows(0, 4), nalgebra::DMatrix::from_fn(4, 5, number));

    let (stepped, vector) = (x.rows_with_step(0, 3, 1), nalgebra::DVector::from_fn(5, number));
    assert_eq!(matmul(View::try_from(stepped)?, View::try_from(&vector)?)?.view().to_nalgebra()?, stepped * &vector);
    assert_error!(Device::cpu().zeros::<f64>([2, 2, 2])?.view().to_nalgebra(), Invalid, "2×2×2");
    Ok(())
}

#[test]
fn blocks_of_a_faer_matrix_are_an_input_and_the_output() -> Result<()> {
    let mut x = faer::Mat::from_fn(5, 5, number);
    let (_, above, beside, corner) = x.split_at_mut(2, 2);
    Gemm::new(View::try_from(beside.as_ref())?, View::try_from(above.as_ref())?).run(ViewMut::try_from(corner)?)?;
    let expected = faer::Mat::from_fn(5, 5, |row, column| match row.min(column) {
        0 | 1 => number(row, column),
        _ => (0..2).map(|k| number(row, k) * number(k, column)).sum(),
    });
    assert_eq!(x, expected);
    assert_eq!(View::try_from(x.transpose())?.to_faer()?, expected.transpose());
    assert_error!(View::try_from(x.as_ref().reverse_rows()), Invalid, "negative stride -1");
    Ok(())
}
