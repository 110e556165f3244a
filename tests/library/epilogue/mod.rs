//! Epilogues. A [`formula`] states one twice, for the library and for the [`reference`], and a [`trial`] runs it and
//! compares the two. The [`generator`] draws trials from a seed.

mod formula;
mod generator;
mod reference;
mod trial;

mod accuracy;
mod faults;
mod prepared;
mod random;
mod recipes;
mod refusals;
mod shapes;
mod softmax;
