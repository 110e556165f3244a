//! Epilogues. A [`formula`] states one twice, for the library and for the [`reference`], and makes a case that compares
//! the two. The [`generator`] draws formulas from a seed.

mod formula;
mod generator;
mod reference;

mod accuracy;
mod faults;
mod gradients;
mod positions;
mod prepared;
mod random;
mod recipes;
mod refusals;
mod shapes;
mod softmax;
