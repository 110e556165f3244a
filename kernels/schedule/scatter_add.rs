//! The kernel that adds up the rows which a scatter sends to one place, in their order, and rounds the sum into D.
//! Each thread has one vector of a row. Those of a row that is not the first for its place have nothing to do.

use super::checks::Checks;
use super::passes::each_vector;
use crate::ir::{self, Value, Variable};
use crate::problem::epilogue::Function;
use crate::problem::{DType, Fault, Slot};
use crate::tile::links::NONE;
use crate::tile::{Fragment, Frame, Links};

pub fn scatter_add(frame: &Frame<'_>) {
    let (spec, links) = (frame.spec, Links::of(frame, Slot::Scattered).expect("the scatter adds"));
    let (stored, given) = (spec.form(Slot::Output(0)), spec.form(Slot::Scattered).dtype);
    let (width, parts, dtype) = (stored.width(), stored.dtype.parts(), stored.dtype.part());
    let halves = spec.epilogue.graph.stores.iter().filter(|store| store.output == 0).map(|store| store.half + 1);
    let halves = halves.max().unwrap_or(1);
    let fits = given.is_strict() && given.part() != dtype;
    let faults = [(dtype.is_integer(), Fault::Overflow, DType::F32), (fits, Fault::range(0, dtype), dtype)];
    let checks = Checks::new(faults.into_iter().filter_map(|(can, fault, dtype)| can.then_some((fault, dtype))));
    each_vector(frame, |matrix, [row, vector]| {
        let (first, column) = (links.source(matrix, row), vector * width);
        let places = |row| Fragment::places([row, column], (0..width).map(|column| [0, column]).collect());
        for half in 0..halves {
            let to = frame.tensor(Slot::Scattered).at(frame.member(matrix)).half(half);
            let inside = |index: usize| to.room([row, column])[1].gt(index as u32 / parts);
            let load = |source| {
                let [matrix, row] = links.place(source, row);
                let elements = places(row).fetch(frame.tensor(Slot::Output(0)).at(frame.member(matrix)).half(half));
                elements.iter().flat_map(|element| (0..parts).map(|part| element.part(part))).collect::<Vec<_>>()
            };
            let add = |index, operands: [Value; 2]| match dtype.is_integer() {
                true => checks.apply(Function::Plus, &operands, inside(index)),
                false => operands[0] + operands[1],
            };
            ir::when(links.leads(first, true.into()), || {
                let sums: Vec<_> = load(first).into_iter().map(Variable::new).collect();
                let source = Variable::new(links.next(first));
                ir::when(!source.get().is(NONE), || {
                    ir::repeat(|| {
                        let (terms, next) = (load(source.get()), links.next(source.get()));
                        for (index, (sum, term)) in sums.iter().zip(terms).enumerate() {
                            sum.set(add(index, [sum.get(), term]));
                        }
                        source.set(next);
                        !next.is(NONE)
                    });
                });
                let finish = |(index, sum): (usize, &Variable)| match fits {
                    true => checks.fit(0, given.part(), sum.get(), inside(index)),
                    false => sum.get(),
                };
                places(row).with(sums.iter().enumerate().map(finish)).store(to);
            });
        }
    });
    checks.report(frame);
}
