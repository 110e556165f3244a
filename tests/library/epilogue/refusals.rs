//! Epilogues that are refused, and the largest that are not.

use anygemm::{DType, Device, Each, Error, Expr, Gemm, Matrix, Output, Pairs, Problem, Result, Target};
use testkit::assert_error;
use testkit::needs::accelerators;

/// A column of four ones, whose product with its transpose is 4×4 ones.
fn ones() -> Matrix<f32> {
    Device::cpu().upload(&[1.0; 4], [4, 1]).unwrap()
}

fn zeros<const N: usize>(shape: [usize; N]) -> Matrix<f32> {
    Device::cpu().zeros(anygemm::Layout::row_major(&shape).unwrap()).unwrap()
}

/// The first element of an epilogue's result on 4×4 ones.
fn first<'a>(x: &'a Matrix<f32>, build: impl FnOnce(Expr<'a>) -> Expr<'a>) -> Result<f32> {
    Ok(Gemm::new(x, x.t()).epilogue(build).compute::<f32>()?.to_vec()?[0])
}

#[test]
fn an_epilogue_has_at_most_256_operations_of_which_a_shared_one_counts_once() {
    let x = ones();
    let chain = |count| first(&x, |acc| (1..count).fold(acc, |value, _| -value));
    assert_eq!(chain(256), Ok(-1.0));
    assert_error!(chain(257), Invalid, "more than 256 operations");
    assert_error!(chain(1_000_000), Invalid, "more than 256 operations");
    let wide = first(&x, |acc| (0..130).fold(acc.clone(), |sum, _| sum + acc.abs()));
    assert_error!(wide, Invalid, "more than 256 operations");
    assert_eq!(first(&ones(), |acc| (0..100).fold(acc, |value, _| &value + &value)), Ok(2f32.powi(100)));
}

#[test]
fn an_epilogue_has_at_most_8_matrices_and_32_numbers() {
    let (x, addends) = (ones(), [(); 9].map(|()| ones()));
    let matrices = |count: usize| first(&x, |acc| addends[..count].iter().fold(acc, |sum, addend| sum + addend));
    let numbers = |count: u8| first(&x, |acc| (1..=count).fold(acc, |sum, number| sum + f32::from(number)));
    assert_eq!([matrices(8), numbers(32)], [Ok(9.0), Ok(529.0)]);
    assert_error!(matrices(9), Invalid, "9 matrices", "most is 8");
    assert_error!(numbers(33), Invalid, "33 numbers", "most is 32");
}

#[test]
fn a_call_has_one_to_four_outputs_and_one_for_each_result() {
    let x = ones();
    let call = |results: usize, outputs: usize| {
        let mut matrices: Vec<_> = (0..outputs).map(|_| zeros([4, 4])).collect();
        let gemm = Gemm::new(&x, x.t()).epilogue(|acc| vec![acc; results]);
        gemm.run(matrices.iter_mut().map(Output::from).collect::<Vec<_>>())?;
        matrices.iter().map(|matrix| Ok(matrix.to_vec()?[15])).collect::<Result<Vec<_>>>()
    };
    assert_eq!(call(4, 4), Ok(vec![1.0; 4]));
    assert_error!(call(5, 4), Invalid, "returns 5", "1 to 4");
    assert_error!(call(0, 0), Invalid, "returns 0", "1 to 4");
    assert_error!(call(4, 5), Invalid, "5 outputs", "most is 4");
    assert_error!(call(2, 3), Invalid, "2 results", "3 outputs");
    assert_error!(Gemm::new(&x, x.t()).epilogue(|acc| vec![acc; 2]).compute::<f32>(), Invalid, "2 results");
}

#[test]
fn a_gate_needs_an_even_width_and_one_way_of_pairing() {
    let x = ones();
    let [side, woven] = [Pairs::SideBySide, Pairs::Interleaved];
    assert_error!(first(&zeros([5, 1]), |acc| acc.swiglu(side)), Invalid, "5×5", "even number of columns");
    assert_error!(first(&x, |acc| acc.swiglu(side) + acc.geglu(woven)), Invalid, "side by side and interleaved");
    assert_error!(first(&x, |acc| acc.swiglu(side).swiglu(side)), Invalid, "4 columns", "one with 2");
    assert_error!(first(&x, |acc| acc.swiglu(side) + acc), Invalid, "4 columns", "one of 2");
}

#[test]
fn an_operand_of_the_wrong_shape_is_named_beside_the_product() {
    let (x, short, batch, square) = (ones(), zeros([3]), zeros([2, 4, 4]), zeros([4, 4]));
    assert_error!(first(&x, |acc| acc + short.per_column()), Invalid, "1×3", "4×4");
    assert_error!(first(&x, |acc| acc + short.per_row()), Invalid, "3×1", "4×4");
    assert_error!(first(&x, |acc| acc + &batch), Invalid, "2×4×4", "product is 4×4");
    assert_error!(first(&x, |acc| acc + square.per_row()), Invalid, "per_row() takes a vector", "4×4");
    assert_error!(first(&x, |acc| acc + Expr::from(&square).sum(Each::Row)), Invalid, "does not depend on the product");
}

#[test]
fn an_output_of_the_wrong_shape_is_refused_and_all_are_left_alone() {
    let (x, mut d, mut sums) = (ones(), zeros([4, 4]), zeros([1, 4]));
    let gemm = Gemm::new(&x, x.t()).epilogue(|acc| [acc.relu(), acc.sum(Each::Row)]);
    assert_error!(gemm.run((&mut d, &mut sums)), Invalid, "output 1 must be 4×1", "is 1×4");
    let gated = Gemm::new(&x, x.t()).epilogue(|acc| acc.swiglu(Pairs::SideBySide));
    assert_error!(gated.run(&mut d), Invalid, "D must be 4×2", "is 4×4");
    let reduced = Gemm::new(&x, x.t()).accumulate(1.0).epilogue(|acc| acc.sum(Each::Column));
    assert_error!(reduced.run(&mut sums), Invalid, "accumulate()", "1×4", "plus()");
    assert_eq!((d.to_vec().unwrap(), sums.to_vec().unwrap()), (vec![0.0; 16], vec![0.0; 4]));
}

#[test]
fn a_placeholder_cannot_be_run() {
    assert_error!(first(&ones(), |acc| acc + Expr::placeholder(DType::F32, [4])), Invalid, "1×4 placeholder");
}

#[test]
fn an_error_of_the_closure_is_the_calls() {
    let (x, error) = (ones(), Error::Invalid("no bias".into()));
    let gemm = Gemm::new(&x, x.t()).epilogue(|_| Err::<Expr<'_>, _>(error.clone()));
    assert_eq!(gemm.compute::<f32>().err(), Some(error));
}

#[test]
fn operands_and_outputs_on_another_device_are_refused() {
    let x = ones();
    for device in accelerators() {
        let mut other = device.zeros::<f32>([4]).unwrap();
        assert_error!(first(&x, |acc| acc + &other), Invalid, "matrix of the epilogue", "cpu", device.id());
        let gemm = Gemm::new(&x, x.t()).epilogue(|acc| [acc.relu(), acc.sum(Each::Row)]);
        assert_error!(gemm.run((&mut zeros([4, 4]), &mut other)), Invalid, "output 1", "cpu", device.id());
    }
}

#[test]
fn a_way_of_reducing_that_does_not_fit_is_refused() {
    for device in accelerators() {
        let x = device.zeros::<f32>([64, 64]).unwrap();
        let softmax =
            |plan: &str| Gemm::new(&x, &x).epilogue(|acc| acc.softmax()).plan(plan.parse().unwrap()).prepare();
        assert_error!(softmax("tile=32x32x16,cluster=1x1,reduce=tile"), Unsupported, "reduce=pass");
        assert_error!(softmax("swap=1,reduce=rescale"), Unsupported, "neither swap=1");
    }
}

#[test]
fn fields_that_exclude_each_other_are_named_on_every_chip_whatever_else_a_candidate_lacks() {
    let softmax = Problem::new(DType::F32, [64, 64], [64, 64]).epilogue(|acc| acc.softmax());
    for &target in Target::ALL {
        let emitted = anygemm::emit(&softmax, target, "swap=1,reduce=rescale".parse().unwrap());
        assert_error!(emitted, Unsupported, "neither swap=1");
    }
}
