//! `--epilogue` and `--with`: formulas, and the arrays that their names stand for.

use anygemm::{DType, Device, Expr, Formula, Layout, Problem};

use super::array::Array;
use super::axes::Axes;
use super::batch::{Merger, broadcast};
use super::{files, promote};
use crate::args::Binding;
use crate::error::{Result, bad_input};
use crate::memory;
use crate::resident::{self, Resident};

/// Parses the formulas, and holds their names against the bindings. No file is read yet.
pub fn parse(texts: &[String], bindings: &[Binding]) -> Result<Vec<Formula>> {
    let formulas = texts.iter().map(|text| text.parse()).collect::<anygemm::Result<Vec<Formula>>>()?;
    let given: Vec<_> = bindings.iter().map(|binding| binding.name.as_str()).collect();
    if let Some((_, twice)) = given.iter().enumerate().find(|&(index, name)| given[..index].contains(name)) {
        return Err(bad_input!("--with gives {twice} twice: keep one"));
    }
    let unused = given.iter().find(|&&given| formulas.iter().flat_map(Formula::names).all(|name| name != given));
    let any = Expr::from(0.0);
    let check = |formula: &Formula| formula.build(any.clone(), |name| given.contains(&name).then(|| any.clone()));
    match (formulas.iter().try_for_each(|formula| check(formula).map(drop)), unused) {
        (Err(missing), Some(unused)) => {
            Err(bad_input!("{missing}\n--with gives {unused}, which is unused: did you mean that?"))
        }
        (Err(missing), None) => Err(bad_input!("{missing}\ngive each name an array with --with NAME=FILE")),
        (Ok(()), Some(unused)) => {
            Err(bad_input!("--with gives {unused}, but the formula does not use it: leave it out"))
        }
        (Ok(()), None) => Ok(formulas),
    }
}

/// Formulas that apply one after the other. With none, the result is the product.
pub struct Epilogue {
    formulas: Vec<Formula>,
    operands: Vec<Operand>,
}

struct Operand {
    name: String,
    /// The axes that it has in its file.
    rank: usize,
    /// Its batch axes, before any are merged.
    batch: Vec<usize>,
    array: Array,
}

impl Epilogue {
    /// `input` is the type of A or of B.
    pub fn load(formulas: Vec<Formula>, bindings: &[Binding], axes: &Axes, input: DType) -> Result<Self> {
        let load = |Binding { name, file }: &Binding| {
            let array = promote::operand(files::read(file)?, name, input)?;
            let (rank, array) = (array.shape.len(), axes.operand(name, array)?);
            Ok(Operand { name: name.clone(), rank, batch: array.batch().into(), array })
        };
        Ok(Self { formulas, operands: bindings.iter().map(load).collect::<Result<_>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.formulas.is_empty()
    }

    /// The most axes of any operand.
    pub fn rank(&self) -> usize {
        self.operands.iter().map(|operand| operand.rank).max().unwrap_or(0)
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Array> + Clone {
        self.operands.iter().map(|operand| &operand.array)
    }

    pub fn merged(self, merger: &Merger) -> Result<Self> {
        let merge = |operand: Operand| Ok(Operand { array: merger.merge(operand.array)?, ..operand });
        Ok(Self { operands: self.operands.into_iter().map(merge).collect::<Result<_>>()?, ..self })
    }

    /// The result's layout for a product of this `shape` and of `input`'s type, or what is wrong with the formulas.
    pub fn layout(&self, input: DType, shape: &[usize]) -> Result<Layout> {
        let layouts = self.arrays().map(Array::layout).collect::<Result<Vec<_>>>()?;
        self.layout_with(input, shape, |index| layouts[index])
    }

    /// The result's batch axes in NumPy: those of the product and of each operand, unless they are reduced away as in
    /// `sum(acc) + x`. The library gives its result either the whole batch or none, so it is asked about each alone.
    pub fn batch(&self, input: DType, batch: &[usize]) -> Vec<usize> {
        // Every other operand is one element. A formula that takes halves of one cannot be asked, and keeps the batch.
        let keeps_batch = |operand: Option<usize>| {
            let layout = |index| [if Some(index) == operand { 2 } else { 1 }, 1, 1].into();
            let layout = self.layout_with(input, &[2, 1, 2], layout);
            layout.map_or(true, |layout| layout.shape().len() > 2)
        };
        if keeps_batch(None) {
            return batch.into();
        }
        let kept = self.operands.iter().enumerate().filter(|&(index, _)| keeps_batch(Some(index)));
        kept.fold(vec![1; batch.len()], |all, (_, operand)| broadcast(&all, &operand.batch).unwrap_or(all))
    }

    fn layout_with(&self, input: DType, shape: &[usize], layout: impl Fn(usize) -> Layout) -> Result<Layout> {
        let (rows, columns) = shape.split_at(shape.len() - 1);
        let problem = Problem::new(input, Layout::row_major(&[rows, &[1]].concat())?, [1, columns[0]]);
        let operands = self.arrays().enumerate().map(|(index, array)| Expr::placeholder(array.dtype(), layout(index)));
        Ok(problem.epilogue(|acc| self.build(acc, &operands.collect::<Vec<_>>())).output_layout()?)
    }

    pub fn upload(&self, device: &Device) -> Result<Vec<Resident>> {
        memory::require(device, self.arrays().map(|array| array.elements.bytes().len()).sum(), 0)?;
        self.arrays().map(|array| resident::upload(device, &array.elements)).collect()
    }

    /// The operands as expressions on what [`upload`](Self::upload) gave.
    pub fn operands<'a>(&self, uploaded: &'a [Resident]) -> Result<Vec<Expr<'a>>> {
        self.arrays().zip(uploaded).map(|(array, memory)| Ok(memory.expr(array.layout()?)?)).collect()
    }

    pub fn build<'a>(&self, acc: Expr<'a>, operands: &[Expr<'a>]) -> anygemm::Result<Expr<'a>> {
        let look_up = |name: &str| Some(operands[self.operands.iter().position(|it| it.name == name)?].clone());
        self.formulas.iter().try_fold(acc, |acc, formula| formula.build(acc, look_up))
    }
}
