//! Quantises activations on their device, with epilogues.

use float8::F8E4M3;
use kernels::problem::encoding::{PIECE, Stream};
use kernels::problem::{Result, require};

use super::format::{Format, USUAL_GROUP};
use super::quantise::MAX_E4M3;
use super::{Quantised, checked_shape, packing, require_float, sizes};
use crate::api::element::Element;
use crate::api::expr::{Each, Expr};
use crate::api::gemm::Gemm;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};

const GROUP: usize = USUAL_GROUP as usize;
const SCALE: usize = size_of::<f32>();
/// The groups whose scales share a piece.
const IN_PIECE: usize = PIECE as usize / SCALE;

impl Quantised {
    /// Quantises bf16, f16 or f32 activations to e4m3, with an f32 scale for each 128 of a row. Their product with
    /// block-scaled fp8 weights then runs on fp8 tensor cores. This is queued on their device, and waits for nothing.
    /// They may have one batch axis.
    ///
    /// ```
    /// use anygemm::{Device, Format, Quantised, bf16};
    ///
    /// let device = Device::best()?;
    /// let w = Quantised::quantise(&device.upload(&[3.5f32; 256], [2, 128])?, Format::Fp8Block)?;
    /// let x = Quantised::activations(&device.upload(&[1.75f32; 128], [1, 128])?)?;
    /// assert_eq!(anygemm::matmul(&x, w.t())?.to_vec()?, [bf16::from_f32(784.0); 2]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn activations<'a, T: Element>(activations: impl Into<View<'a, T>>) -> Result<Self> {
        let from = activations.into();
        require_float(T::DTYPE, "only they can be quantised")?;
        let (device, shape) = (from.device(), checked_shape(from.layout())?);
        let ([batch, rows, columns], [_, apart, down, along]) = (sizes(shape), from.layout().strides);
        require!(shape.shape[0] == 1, "the activations are {shape}, but may have one batch axis: merge the two");
        let mut packing = packing(Format::Fp8Block.encoding(), shape, columns, device.target().is_some());
        let (pitch, [first_scale, next_row, next_piece], whole) =
            (packing.pitch(), packing.locate(Stream::Scales), columns / GROUP);
        let mut words =
            device.zeros::<u32>([packing.padded(batch * rows).saturating_mul((pitch + packing.bytes()[1]) / SCALE)])?;

        // Each group is a row of a batch of rows and pieces. A last piece or group that is short has calls of its own.
        let rest = whole % IN_PIECE;
        let parts = [
            (0, [whole / IN_PIECE, IN_PIECE, GROUP]),
            (whole - rest, [1, rest, GROUP]),
            (whole, [1, 1, columns % GROUP]),
        ];
        let [matrices, rows] = if rows.checked_mul(down) == Some(apart) { [1, batch * rows] } else { [batch, rows] };
        for (matrix, (first, [pieces, groups, length])) in
            (0..matrices).flat_map(|matrix| parts.map(|part| (matrix, part)))
        {
            if rows * pieces * groups * length == 0 {
                continue;
            }
            let layout = |length, strides: [usize; 4], offset| {
                Layout::new(&[rows, pieces, groups, length], &strides).map(|it| it.at(offset))
            };
            let grouped = |down, along, offset| {
                layout(length, [down, IN_PIECE * GROUP * along, GROUP * along, along], offset + first * GROUP * along)
            };
            let source = grouped(down, along, from.layout().offset() + matrix * apart)?;
            let copy = Gemm::copy(View::<T>::unchecked(device, from.borrowed.memory, source));
            let scale = |x: &Expr<'a>| (x.largest_abs(Each::Row) / MAX_E4M3).max(f32::MIN_POSITIVE);
            let codes = ViewMut::<F8E4M3>::unchecked(
                device,
                words.buffer.memory_mut(),
                grouped(pitch, 1, matrix * rows * pitch)?,
            );
            copy.clone().epilogue(|x| &x / scale(&x)).run(codes)?;
            let start =
                (first_scale + matrix * rows * next_row + first / IN_PIECE * next_piece) / SCALE + first % IN_PIECE;
            let scales = layout(1, [next_row / SCALE, next_piece / SCALE, 1, 1], start)?;
            copy.epilogue(|x| scale(&x)).run(ViewMut::<f32>::unchecked(device, words.buffer.memory_mut(), scales))?;
        }
        // The host does not know the scales.
        packing.encoding.half_exponent = None;
        Ok(Self { words, order: None, packing, shape })
    }
}
