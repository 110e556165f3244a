//! Seeded choices: numbers, sizes, types and layouts.

use anygemm::{DType, Layout};
use testkit::host::{Host, Index, random, strided};

pub struct Dice {
    next: Box<dyn FnMut() -> u32>,
    /// Whether sizes and lines are multiples of 8, as the widest loads and stores need.
    pub aligned: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut dice = Self { next: Box::new(random(seed)), aligned: false };
        dice.aligned = dice.one_in(2);
        dice
    }

    pub fn below(&mut self, end: usize) -> usize {
        ((self.next)() as usize * end) >> 24
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A size from `least` to `most`, or the next aligned one.
    pub fn size(&mut self, [least, most]: [usize; 2]) -> usize {
        let most = if self.one_in(8) { most.min(least + 2) } else { most };
        (least + self.below(most + 1 - least)).next_multiple_of(if self.aligned { 8 } else { 1 })
    }

    /// Half are f32, which hides the least.
    pub fn dtype(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F32, DType::Bf16, DType::F16])
    }

    /// From −2 to 2. Half are multiples of ¼, which comparisons find equal to other values.
    pub fn number(&mut self) -> f32 {
        if self.one_in(2) { self.below(17) as f32 / 4.0 - 2.0 } else { self.below(1 << 24) as f32 / 4_194_304.0 - 2.0 }
    }

    /// By rows or by columns, with or without gaps between elements, lines and matrices.
    pub fn layout(&mut self, shape: Index) -> Layout {
        let order = if self.one_in(3) { [2, 3, 1, 0] } else { [3, 2, 1, 0] };
        let (mut strides, mut reach) = ([0; 4], if !self.aligned && self.one_in(6) { 2 } else { 1 });
        for axis in order {
            strides[axis] = reach;
            reach = reach * shape[axis].max(1) + self.gap();
        }
        strided(shape, strides, 4 * self.gap() + usize::from(!self.aligned && self.one_in(2)))
    }

    fn gap(&mut self) -> usize {
        if self.aligned { self.pick(&[0, 0, 8]) } else { self.pick(&[0, 0, 1, 3]) }
    }

    /// An input in padding of NaN. Now and then a stride of 0 repeats it along an axis.
    pub fn input(&mut self, shape: Index, element: impl Fn(&mut Self) -> f32) -> Host {
        let layout = self.layout(shape);
        let mut strides: Index = layout.strides().try_into().unwrap();
        if self.one_in(6) {
            strides[self.below(2)] = 0;
        }
        Host::new(strided(shape, strides, layout.offset()), f32::NAN, |_| element(self))
    }

    /// `shape`, with each batch axis kept or broadcast.
    pub fn some_batches(&mut self, [outer, inner, rows, columns]: Index) -> Index {
        [self.pick(&[outer, 1]), self.pick(&[inner, inner, 1]), rows, columns]
    }
}
