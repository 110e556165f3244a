//! The rules for quantised operands, and the normal form of their packing.

use kernels::problem::encoding::{Codes, Columns, Scales};
use kernels::problem::{DType, Error, Packing, Result};

use crate::api::expr::Pairs;
use crate::api::expr::lower::Lowered;
use crate::api::quantised::require_float;
use crate::api::request::Request;

impl Request<'_> {
    pub(super) fn check_quantised(&self, lowered: &Lowered<'_>) -> Result<()> {
        if self.options.copies {
            require_float(self.sides[0].operand.dtype, "only they are copied")?;
            if lowered.pairs.is_some() || self.sizes.is_some() || self.sides[0].sparse.is_some() {
                return Err(Error::unsupported("a copy takes no gate, groups, list or sparse matrix: leave that out"));
            }
        }
        for (input, name) in ["A", "B"].into_iter().enumerate() {
            let (side, other) = (&self.sides[input], &self.sides[1 - input]);
            let Some(Packing { encoding, axis, .. }) = self.packing(input, lowered.pairs).or(side.packing) else {
                continue;
            };
            require_float(side.operand.dtype, "only they multiply with a quantised one")?;
            let refusal = match () {
                _ if other.sparse.is_some() => "the other operand is sparse: decompress that",
                _ if other.packing.is_some() && encoding.codes != Codes::E4m3 => {
                    "the other operand is quantised too, and then both must be e4m3: dequantise one"
                }
                _ if self.is_listed() => "a list and groups along K take dense matrices: use groups of rows",
                _ if axis == input && self.is_cut(input, lowered.pairs) => {
                    "a gather, a gate or groups would cut its stored rows: transpose it, or dequantise it"
                }
                _ => continue,
            };
            return Err(Error::unsupported(format!("{name} is quantised as {encoding}, but {refusal}")));
        }
        Ok(())
    }

    /// Whether the M of A (0), or the N of B (1), is taken apart.
    fn is_cut(&self, input: usize, pairs: Option<Pairs>) -> bool {
        self.sides[input].indices.lines[input].is_some()
            || if input == 0 { self.groups().is_some() } else { pairs.is_some() }
    }

    /// The packing of A (0) or B (1), without what makes no difference to this product. With K = 0 nothing does.
    pub(super) fn packing(&self, input: usize, pairs: Option<Pairs>) -> Option<Packing> {
        let (side, other) = (&self.sides[input], &self.sides[1 - input]);
        let mut packing = side.packing.filter(|_| self.sides[0].operand.layout.shape[3] > 0)?;
        if packing.encoding.scales == Scales::None && packing.axis == input && self.is_cut(input, pairs) {
            packing = side.as_strided_codes(input, packing.encoding);
        }
        let first = side.operand.layout.offset() / packing.pitch().max(1);
        packing.planes.iter_mut().for_each(|planes| planes.first = first as u32);
        let encoding = &mut packing.encoding;
        encoding.is_interleaved = input == 1 && pairs == Some(Pairs::Interleaved) && side.indices.lines[1].is_none();
        *encoding = encoding.after(match pairs.filter(|_| input == 1) {
            _ if other.packing.is_none() || side.indices.lines[input].is_some() => 1,
            Some(Pairs::SideBySide) => side.operand.layout.shape[3] / 2,
            Some(_) => 1,
            None => 0,
        });
        if side.operand.dtype != DType::F16 {
            encoding.half_exponent = Some(0);
        }
        // Putting K in the stored order would change the order of the sum.
        if self.options.invariant && encoding.columns == Columns::Sorted {
            encoding.columns = Columns::Irregular;
        }
        Some(packing)
    }

    /// The operand whose columns are not stored in order, if any.
    pub(super) fn reordered(&self) -> Option<(usize, Packing)> {
        let mut packings = (0..2).filter_map(|input| Some((input, self.packing(input, None)?)));
        packings.find(|(_, packing)| packing.encoding.columns.has_table())
    }
}
