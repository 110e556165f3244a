//! The methods of `Gemm` that autotune a request.

use kernels::problem::{BLOCK_ALIGNMENT, Result};

use super::gemm::Gemm;
use super::output::Outputs;
use super::request::Operand;
use crate::dispatch::tuning::{self, Footprint, Tuned};

impl Gemm<'_> {
    /// Times the planner's best plans for the outputs that [`prepare`](Self::prepare) assumes, and keeps the winner in
    /// the [tuning file](crate::use_tuning_file). Later calls with the same device model, types, layouts, epilogue and
    /// fixed fields use it, in any process; a GEMM that is already prepared keeps its plan.
    ///
    /// It blocks for up to 10 s, unless single calls take seconds. It reads the inputs, so give it typical data, and
    /// writes to memory of its own. The CPU has no plans, which is an error.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # anygemm::use_tuning_file(Some(&folder.path().join("tuning.txt")))?;
    /// let device = Device::best()?;
    /// let x = device.upload(&[0.5f32; 64 * 64], [64, 64])?;
    /// let gemm = Gemm::new(&x, x.t());
    /// match gemm.tune() {
    ///     Ok(tuned) => assert!(tuned.time <= tuned.default_time && gemm.prepare()?.plan() == tuned.plan),
    ///     Err(error) => assert!(error.to_string().contains("the CPU")),
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn tune(&self) -> Result<Tuned> {
        let (product, _) = self.resolve(None, &[])?;
        let outputs = product.outputs.iter().zip(self.output_layouts()?);
        self.tune_with(&outputs.map(|(output, layout)| Operand::new(output.dtype, layout)).collect::<Vec<_>>())
    }

    /// [Tunes](Self::tune) for outputs of the types and layouts of `outputs`, which it neither reads nor writes.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm, bf16};
    /// # anygemm::use_tuning_file(None)?;
    /// let device = Device::best()?;
    /// let (x, mut d) = (device.upload(&[bf16::ONE; 64], [1, 64])?, device.upload(&[7.0f32], [1, 1])?);
    /// if device.target().is_some() {
    ///     Gemm::new(&x, x.t()).accumulate(1.0).tune_for(&mut d)?;
    /// }
    /// assert_eq!(d.to_vec()?, [7.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn tune_for<'d>(&self, outputs: impl Outputs<'d>) -> Result<Tuned> {
        self.tune_with(&self.describe(&outputs.list()?)?)
    }

    fn tune_with(&self, outputs: &[Operand]) -> Result<Tuned> {
        let footprint = |output: &Operand| Footprint {
            lead: (output.address as usize).wrapping_add(output.offset()) % BLOCK_ALIGNMENT as usize,
            bytes: output.layout.at(0).span().saturating_mul(output.dtype.size()),
            pointers: output.pointers.map(|_| output.layout.shape[1]),
        };
        let (product, inputs) = self.resolve(Some(outputs), &[])?;
        let footprints: Vec<_> = outputs.iter().map(footprint).collect();
        tuning::tune(self.device().dispatcher(), &self.key(product)?, inputs, &footprints)
    }
}
