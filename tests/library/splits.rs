//! Views that are split, copied and written, and the shapes that `matmul` takes beside matrices.

use anygemm::{Complex, Device, Element, Error, F8E4M3, Gemm, Layout, Result, View, bf16, f16, matmul};
use testkit::{assert_error, needs};

fn counting(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * 7 % 11) as f32 - 5.0).collect()
}

#[test]
fn a_trailing_update_reads_and_writes_one_matrix() -> Result<()> {
    const SIDE: usize = 45;
    const PANEL: usize = 13;
    let before = counting(SIDE * SIDE);
    let mut expected = before.clone();
    for (row, column) in (PANEL..SIDE).flat_map(|row| (PANEL..SIDE).map(move |column| (row, column))) {
        expected[row * SIDE + column] -=
            (0..PANEL).map(|k| before[row * SIDE + k] * before[k * SIDE + column]).sum::<f32>();
    }
    for device in needs::devices() {
        let mut matrix = device.upload(&before, [SIDE, SIDE])?;
        let (top, bottom) = matrix.view_mut().split_at_row(PANEL)?;
        let (left, trailing) = bottom.split_at_column(PANEL)?;
        Gemm::new(&left, top.view().columns(PANEL..)?).alpha(-1).accumulate(1).run(trailing)?;
        assert_eq!(matrix.to_vec()?, expected, "on {device}");
        assert_error!(matrix.view_mut().split_at_column(SIDE + 1), Invalid, "0..46 are out of bounds");
    }
    Ok(())
}

#[test]
fn threads_write_the_interleaved_blocks_of_one_matrix() -> Result<()> {
    for device in needs::devices() {
        let mut matrix = device.zeros::<f32>([50, 5])?;
        let (left, right) = matrix.view_mut().split_at_column(2)?;
        std::thread::scope(|scope| {
            for (mut block, value) in [(left, 1.0), (right, 2.0)] {
                scope.spawn(move || block.write(&vec![value; 50 * block.shape()[1]]).unwrap());
            }
        });
        assert_eq!(matrix.to_vec()?, [1.0, 1.0, 2.0, 2.0, 2.0].repeat(50), "on {device}");
    }
    Ok(())
}

/// Transposes elements of any bits, NaNs among them, into a block whose neighbours must stay.
fn keeps_bits<T: Element>(device: &Device) -> Result<()> {
    let bytes = (0..6 * size_of::<T>()).map(|index| if index < size_of::<T>() { 0xff } else { (index * 97) as u8 });
    let elements: Vec<T> = bytemuck::pod_collect_to_vec(&Vec::from_iter(bytes));
    let (source, mut target) = (device.upload(&elements, [2, 3])?, device.zeros::<T>([3, 3])?);
    target.view_mut().columns(1..)?.copy_from(source.t())?;
    let expected = Vec::from_iter((0..3).flat_map(|row| [T::zeroed(), elements[row], elements[3 + row]]));
    let [found, expected] = [target.to_vec()?, expected].map(|all| bytemuck::pod_collect_to_vec::<_, u8>(&all));
    assert_eq!(found, expected, "{} on {device}", T::DTYPE);
    Ok(())
}

#[test]
fn a_copy_keeps_every_bit_of_each_size_of_element() -> Result<()> {
    for device in needs::devices() {
        keeps_bits::<F8E4M3>(&device)?;
        keeps_bits::<f16>(&device)?;
        keeps_bits::<f32>(&device)?;
        keeps_bits::<f64>(&device)?;
        keeps_bits::<Complex<f32>>(&device)?;
        keeps_bits::<Complex<f64>>(&device)?;
    }
    Ok(())
}

#[test]
fn a_copy_converts_broadcasts_and_reports_what_does_not_fit() -> Result<()> {
    for device in needs::devices() {
        let mut halves = device.zeros::<bf16>([2, 2])?;
        halves.view_mut().t().copy_from(&device.upload(&[257.5f64, -0.1], [2])?)?;
        assert_eq!(halves.to_vec()?, [258.0, 258.0, -0.1, -0.1].map(bf16::from_f32));
        let (mut words, large) = (device.zeros::<i32>([2])?, device.upload(&[(1i64 << 31) - 1, 1 << 31], [2])?);
        words.view_mut().copy_from(large.view().columns(..1)?)?;
        assert_eq!(words.to_vec()?, [i32::MAX; 2]);
        if device.target().is_none() {
            assert!(matches!(words.view_mut().copy_from(&large), Err(Error::Fault(_))));
        } else {
            assert_error!(words.view_mut().copy_from(View::from_slice(&[1], [1])?), Invalid, "another Device");
        }
        assert_error!(words.view_mut().copy_from(&halves), Invalid, "2×2 matrix cannot be broadcast to 1×2");
        assert_error!(words.view_mut().write(&[1]), Invalid, "takes 2 elements but the data has 1");
    }
    Ok(())
}

#[test]
fn a_copy_takes_axes_that_do_not_merge() -> Result<()> {
    let data = counting(32);
    let reversed = View::from_slice(&data, Layout::new(&[2; 5], &[1, 2, 4, 8, 16])?)?;
    let mut dense = Device::cpu().zeros::<f32>([2; 5])?;
    dense.view_mut().copy_from(reversed)?;
    assert_eq!(dense.to_vec()?, Vec::from_iter((0..32_u8).map(|index| data[usize::from(index.reverse_bits() >> 3)])));
    Ok(())
}

#[test]
fn vectors_give_the_shapes_of_numpy() -> Result<()> {
    let data = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let view = |shape: &[usize]| View::from_slice(&data, Layout::row_major(shape)?);
    for (a, b, shape, expected) in [
        (&[3, 2][..], &[2][..], &[3][..], &[5.0, 11.0, 17.0][..]),
        (&[2], &[2, 3], &[3], &[9.0, 12.0, 15.0]),
        (&[3], &[3], &[1], &[14.0]),
        (&[2, 2, 2], &[2], &[2, 2], &[5.0, 11.0, 17.0, 23.0]),
        (&[2], &[2, 2, 1], &[2, 1], &[5.0, 11.0]),
        (&[1, 2, 1, 2, 2], &[2], &[1, 2, 1, 2], &[5.0, 11.0, 17.0, 23.0]),
    ] {
        let product = matmul(view(a)?, view(b)?)?;
        assert_eq!((product.shape(), &product.to_vec()?[..]), (shape, expected), "{a:?} by {b:?}");
    }
    assert_error!(matmul(view(&[2])?, view(&[3])?), Invalid, "A is 1×2 but B is 1×3");
    Ok(())
}

#[test]
fn batch_axes_that_merge_into_two_multiply_as_each_matrix_does() -> Result<()> {
    let data = counting(2 * 3 * 4 * 5 * 6);
    let view = |shape: &[usize]| View::from_slice(&data, Layout::row_major(shape)?);
    for (a, b) in
        [(&[2, 3, 4, 2, 3][..], &[2, 3, 4, 3, 2][..]), (&[2, 3, 1, 2, 3], &[4, 3, 2]), (&[2, 3, 4, 2, 3], &[3, 2])]
    {
        let product = matmul(view(a)?, view(b)?)?;
        assert_eq!(product.shape(), [2, 3, 4, 2, 2]);
        let (a, b) = (view(a)?.broadcast(&[2, 3, 4, 2, 3])?, view(b)?.broadcast(&[2, 3, 4, 3, 2])?);
        for index in 0..2 {
            assert_eq!(product.view().batch(index)?.to_vec()?, matmul(a.batch(index)?, b.batch(index)?)?.to_vec()?);
        }
    }
    assert_eq!(matmul(view(&[2, 0, 3, 2, 3])?, view(&[2, 1, 3, 3, 2])?)?.shape(), [2, 0, 3, 2, 2]);
    assert_error!(matmul(view(&[2, 1, 4, 2, 3])?, view(&[3, 1, 3, 2])?), Invalid, "do not merge into two");
    assert_error!(matmul(view(&[2, 3, 4, 2, 3])?, view(&[6, 4, 3, 2])?), Invalid, "batch sizes 3 and 6");
    assert_error!(Gemm::new(view(&[2, 1, 1, 2, 3])?, view(&[3, 2])?).compute::<f32>(), Invalid, "has 5 axes");
    let deep = view(&[2, 1, 1, 2, 2])?;
    assert_error!(Gemm::new(view(&[2, 2])?, view(&[2, 2])?).plus(1, deep).compute::<f32>(), Invalid, "has 5 axes");
    Ok(())
}
