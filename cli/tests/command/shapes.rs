//! `anygemm multiply` with more batch axes than the library's two.

use crate::files::{bytes, f32s, integers, npy, npy_of};
use crate::harness::{Folder, product};

/// Small whole numbers that differ between neighbours along every axis.
fn values(shape: &[usize]) -> Vec<f32> {
    (0..shape.iter().product()).map(|position: usize| (position * position % 23) as f32 - 11.0).collect()
}

/// Every index of a shape, in C order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    let longer = |all: Vec<Vec<usize>>, &size: &usize| {
        all.iter().flat_map(|start| (0..size).map(move |last| [start, &[last][..]].concat())).collect()
    };
    shape.iter().fold(vec![vec![]], longer)
}

/// The position in C order of an index that is broadcast from `shape`.
fn position(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(&index[index.len() - shape.len()..]).fold(0, |position, (size, at)| position * size + at % size)
}

/// The element of the product of two arrays of [`values`], with `row` in place of the index's own.
fn element([a, b]: [&[usize]; 2], index: &[usize], row: usize) -> f32 {
    let (batch, column) = (&index[..index.len() - 2], index[index.len() - 1]);
    let at = |shape: &[usize], matrix: [usize; 2]| values(shape)[position(shape, &[batch, &matrix].concat())];
    (0..a[a.len() - 1]).map(|step| at(a, [row, step]) * at(b, [step, column])).sum()
}

fn file(shape: &[usize]) -> Vec<u8> {
    npy(shape, &values(shape))
}

#[test]
fn any_number_of_batch_axes_broadcast() {
    let cases: [[&[usize]; 3]; 4] = [
        [&[2, 3, 2, 2, 3], &[3, 2], &[2, 3, 2, 2, 2]],
        [&[2, 1, 2, 1, 2, 3], &[3, 1, 2, 3, 1], &[2, 3, 2, 2, 2, 1]],
        [&[1, 1, 1, 1, 1, 1, 2], &[2, 1, 3, 2, 2], &[1, 1, 2, 1, 3, 1, 2]],
        [&[2, 1, 0, 2, 3], &[3, 1, 3, 2], &[2, 3, 0, 2, 2]],
    ];
    for [a, b, d] in cases {
        let expected: Vec<_> = indices(d).iter().map(|index| element([a, b], index, index[d.len() - 2])).collect();
        assert_eq!(product(&file(a), &file(b), ""), f32s(d, &expected), "{a:?} by {b:?}");
    }
    let fortran = npy_of("<f4", true, "2, 2, 2, 1, 1", &bytes(&[0., 4., 2., 6., 1., 5., 3., 7.], f32::to_le_bytes));
    assert_eq!(product(&fortran, &npy(&[1], &[1.0]), ""), f32s(&[2, 2, 2, 1], &[0., 1., 2., 3., 4., 5., 6., 7.]));
}

#[test]
fn indices_operands_and_reductions_span_any_number_of_batch_axes() {
    let [a, b, rows, x, d]: [&[usize]; 5] =
        [&[2, 1, 1, 3, 2], &[2, 1, 2, 2], &[2, 1, 3, 2], &[2, 3, 1, 2], &[2, 2, 3, 2, 2]];
    let chosen: Vec<_> = (0..12).map(|position| position * position % 5 - 3).collect();
    let folder = Folder::new();
    folder.write("a.npy", file(a)).write("b.npy", file(b)).write("x.npy", file(x));
    folder.write("i.npy", integers("<i8", rows, &chosen));
    let line = "a.npy b.npy --gather-rows i.npy --with x=x.npy --epilogue";
    let result = |formula: &str| folder.product(&format!("{line} {formula}"));
    let acc = |index: &[usize]| element([a, b], index, chosen[position(rows, &index[..4])].rem_euclid(3) as usize);
    let scaled: Vec<_> = indices(d).iter().map(|index| acc(index) * values(x)[position(x, index)]).collect();
    assert_eq!(result("acc*x"), f32s(d, &scaled));
    assert_eq!(result("sum(acc*x)"), f32s(&[1; 5], &[scaled.iter().sum()]));
    let matrices: Vec<_> = scaled.chunks(4).map(|matrix| matrix.iter().sum()).collect();
    assert_eq!(result("matrix_sum(acc*x)"), f32s(&[2, 2, 3, 1, 1], &matrices));
    let total: f32 = indices(d).iter().map(|index| acc(index)).sum();
    assert_eq!(result("sum(acc)+x"), f32s(&[1, 2, 3, 1, 2], &values(x).iter().map(|x| total + x).collect::<Vec<_>>()));
}
