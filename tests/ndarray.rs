//! Arrays of `ndarray` as operands and outputs, against its own products.

use anygemm::{Device, Gemm, Result, View, ViewMut, matmul};
use ndarray::{Array, Array2, ArrayView2, ShapeBuilder, arr0, s};

fn numbers(rows: usize, columns: usize) -> Array2<f64> {
    Array::from_shape_fn((rows, columns), |(row, column)| (row * 7 + column * column) as f64 - 9.0)
}

fn product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    Ok(matmul(View::try_from(a)?, View::try_from(b)?)?.to_array()?.into_dimensionality().unwrap())
}

#[test]
fn arrays_multiply_in_place() -> Result<()> {
    let (x, wide, row) = (numbers(5, 4), numbers(4, 6), numbers(1, 4));
    let (repeated, reversed_row) = (row.broadcast((3, 4)).unwrap(), x.slice(s![2..3;-1, ..]));
    for a in [
        x.view(),
        wide.t(),
        x.slice(s![1..4, ..]),
        repeated,
        reversed_row,
        x.slice(s![..0, ..]),
        x.slice(s![..;2, ..]),
        wide.slice(s![.., 1..5]),
    ] {
        assert_eq!(product(a, wide.view())?, a.dot(&wide));
    }
    assert_eq!(product(x.slice(s![.., ..0]), wide.slice(s![..0, ..]))?, Array2::zeros((5, 6)));
    Ok(())
}

#[test]
fn permuted_axes_are_a_batch() -> Result<()> {
    let (tokens, w) = (numbers(5, 12).into_shape_with_order((5, 3, 4)).unwrap(), numbers(4, 2));
    let heads = tokens.view().permuted_axes([1, 0, 2]);
    let found = matmul(View::try_from(heads)?, View::try_from(w.view())?)?.to_array()?;
    assert_eq!(found.shape(), [3, 5, 2]);
    for (found, head) in found.outer_iter().zip(heads.outer_iter()) {
        assert_eq!(found, head.dot(&w).into_dyn());
    }
    Ok(())
}

#[test]
fn a_column_major_array_takes_a_result() -> Result<()> {
    let (a, b, mut d) = (numbers(5, 4), numbers(4, 3), Array2::<f64>::zeros((5, 3).f()));
    Gemm::new(View::try_from(a.view())?, View::try_from(b.view())?).run(ViewMut::try_from(d.view_mut())?)?;
    assert_eq!(d, a.dot(&b));
    Ok(())
}

#[test]
fn interleaved_columns_of_one_array_are_an_input_and_the_output() -> Result<()> {
    let (mut x, w) = (numbers(5, 4), numbers(2, 2));
    let (even, odd) = x.multi_slice_mut((s![.., ..;2], s![.., 1..;2]));
    let (before, lent) = (even.to_owned(), View::try_from(even.view())?);
    assert_eq!(lent.address()?, even.as_ptr() as u64);
    Gemm::new(lent, View::try_from(w.view())?).run(ViewMut::try_from(odd)?)?;
    assert_eq!([x.slice(s![.., ..;2]), x.slice(s![.., 1..;2])], [before.view(), before.dot(&w).view()]);
    Ok(())
}

#[test]
fn a_reversed_array_is_refused_and_can_be_uploaded() -> Result<()> {
    let (mut x, part) = (numbers(5, 4), s![..;-1, ..]);
    for error in [View::try_from(x.slice(part)).unwrap_err(), ViewMut::try_from(x.slice_mut(part)).unwrap_err()] {
        assert!(error.to_string().contains("stride -4"), "{error}");
    }
    assert_eq!(Device::best()?.upload_array(&x.slice(part))?.to_array()?, x.slice(part).into_dyn());
    assert!(View::try_from(arr0(1.0f32).view()).unwrap_err().to_string().contains("has 0 axes"));
    Ok(())
}
