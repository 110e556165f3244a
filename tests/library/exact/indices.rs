//! What a bad index is reported as, and what repeated ones give.

use anygemm::{Gemm, Result, bf16};
use testkit::assert_error;

use crate::sites::Site;

#[test]
fn a_fault_names_the_call_the_operand_and_the_index() {
    for site in Site::all_apart() {
        let device = &site.device;
        let (x, w) =
            (device.upload(&[1.0f32, 2.0, 3.0], [3, 1]).unwrap(), device.upload(&[1.0f32; 2], [2, 1, 1]).unwrap());
        let (one, indices) =
            (w.view_as([1, 1]).unwrap(), |values: &[i64]| device.upload(values, [values.len()]).unwrap());
        let run = |gemm: Gemm<'_>| -> Result<Vec<f32>> {
            let mut d = device.zeros::<f32>([3, 1])?;
            site.quick(gemm).run(&mut d).and_then(|()| d.to_vec())
        };
        for bad in [-1, 3, i64::MIN, (1 << 32) + 1] {
            let rows = indices(&[0, bad, 1]);
            assert_error!(run(Gemm::new(x.gather_rows(&rows), one)), Fault, "f32 3×1×1", format!("row {bad} of A"));
            assert_error!(run(Gemm::new(&x, one).scatter_rows(&rows)), Fault, format!("row {bad} of D"), "number 3");
        }
        assert_error!(run(Gemm::new(&x, &w).groups(&indices(&[2, 7]))), Fault, "ends at row 9", "A has 3");
        assert_error!(run(Gemm::new(&x, &w).groups(&indices(&[2, -7]))), Fault, "a group of -7 rows");
        assert_error!(run(Gemm::new(&x, &w).group_ends(&indices(&[3, 1]))), Fault, "a group of -2 rows");
        assert_eq!(run(Gemm::new(&x, &w).groups(&indices(&[2, 1]))), Ok(vec![1.0, 2.0, 3.0]), "{site}");
    }
}

#[test]
fn u32_indices_choose_rows_and_one_past_i32_is_a_fault() {
    for site in Site::all_apart() {
        let x = site.device.upload(&[1.0f32, 2.0, 3.0], [3, 1]).unwrap();
        let gather = |rows: [u32; 2]| {
            let rows = site.device.upload(&rows, [2])?;
            site.quick(Gemm::new(x.gather_rows(&rows), x.view().rows(..1)?)).compute::<f32>()?.to_vec()
        };
        assert_eq!(gather([2, 0]), Ok(vec![3.0, 1.0]), "{site}");
        assert_error!(gather([0, u32::MAX]), Fault, "row 4294967295 of A");
    }
}

#[test]
fn a_scatter_adds_its_repeats_onto_what_d_held_and_one_of_whole_numbers_checks_the_sum() {
    for site in Site::all_apart() {
        let device = &site.device;
        let (x, slots) = (device.upload(&[10i8, 20, 40, 1], [4, 1]).unwrap(), device.upload(&[0, 1, 0], [3]).unwrap());
        let gemm = Gemm::new(x.view().rows(..3).unwrap(), x.view().rows(3..).unwrap()).scatter_rows(&slots);
        let onto = |beta: i32, before: [i32; 2]| {
            let mut d = device.upload(&before, [2, 1])?;
            site.quick(gemm.clone().accumulate(beta)).run(&mut d).and_then(|()| d.to_vec())
        };
        assert_eq!(onto(1, [100, 200]), Ok(vec![150, 220]), "{site}");
        assert_eq!(onto(-2, [100, 200]), Ok(vec![-150, -380]), "{site}");
        assert_eq!(onto(0, [100, 200]), Ok(vec![50, 20]), "{site}");
        assert_error!(onto(1, [i32::MAX - 49, 0]), Fault, "2147483648", "i32");
    }
}

#[test]
fn weighted_repeats_are_added_in_the_order_of_their_rows() {
    const ROWS: usize = 3000;
    let mut rng = fastrand::Rng::with_seed(2);
    let weights: Vec<_> = (0..ROWS).map(|_| rng.f32() * 10_f32.powi(rng.i32(-3..4))).collect();
    let tokens: Vec<_> = (0..ROWS).map(|_| rng.u32(..7)).collect();
    let mut expected = [0.0_f32; 7];
    tokens.iter().zip(&weights).for_each(|(&token, weight)| expected[token as usize] += weight);
    for site in Site::all() {
        let device = &site.device;
        let ones = device.upload(&[bf16::ONE; ROWS], [ROWS, 1]).unwrap();
        let (weights, tokens) = (device.upload(&weights, [ROWS]).unwrap(), device.upload(&tokens, [ROWS]).unwrap());
        let gemm = Gemm::new(&ones, ones.view().rows(..1).unwrap()).epilogue(|acc| acc * weights.per_row());
        let mut d = device.upload(&[f32::NAN; 7], [7, 1]).unwrap();
        for _ in 0..3 {
            site.quick(gemm.clone().scatter_rows(&tokens).accumulate(0)).run(&mut d).unwrap();
            assert_eq!(d.to_vec().unwrap(), expected, "{site}");
        }
    }
}

#[test]
fn a_promise_of_unique_indices_needs_no_workspace() {
    for site in Site::all().into_iter().filter(|site| site.device.target().is_some()) {
        let (x, slots) = (site.device.zeros::<f32>([2, 1]).unwrap(), site.device.upload(&[1, 0], [2]).unwrap());
        let mut d = site.device.zeros::<f32>([2, 2]).unwrap();
        let gemm = site.quick(Gemm::new(&x, x.t()).scatter_rows(&slots).accumulate(1).unique_indices());
        assert_eq!(gemm.prepare_for(&mut d).unwrap().workspace(), 0, "{site}");
    }
}
