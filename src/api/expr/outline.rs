//! Adds an epilogue to a [`CallKey`]. It must visit matrices and numbers in the same order as [`lower`](super::lower).

use std::hash::{Hash, Hasher};
use std::ptr;

use arrayvec::ArrayVec;

use super::{Expr, Kind, MAX_TERMS, Term};
use crate::api::call_key::CallKey;
use crate::api::request::Request;

struct Outline<'s, 'a> {
    request: &'s Request<'a>,
    call: &'s mut CallKey<'a>,
    seen: ArrayVec<&'s Term<'a>, MAX_TERMS>,
    has_acc: bool,
}

pub(crate) fn outline<'a>(results: &[Expr<'a>], request: &Request<'a>, call: &mut CallKey<'a>) {
    let mut outline = Outline { request, call, seen: ArrayVec::new(), has_acc: false };
    results.iter().for_each(|result| outline.term(&result.0));
}

impl<'s, 'a> Outline<'s, 'a> {
    /// Adds a term to the key. A term that was seen before is written as its index.
    fn term(&mut self, term: &'s Term<'a>) {
        if let Some(number) = self.seen.iter().position(|&seen| ptr::eq(seen, term)) {
            return self.call.write_usize(!number);
        }
        if self.seen.try_push(term).is_err() {
            return self.call.give_up();
        }
        self.call.write_usize(term.operands.len());
        term.operands.iter().for_each(|operand| self.term(&operand.0));
        let call = &mut *self.call;
        std::mem::discriminant(&term.kind).hash(call);
        match &term.kind {
            Kind::Acc if !std::mem::replace(&mut self.has_acc, true) => call.acc(self.request),
            Kind::Acc | Kind::Conjugate | Kind::Softmax | Kind::LogSoftmax | Kind::LogSumExp => (),
            Kind::Argmax => (),
            Kind::Join(pairs) => pairs.hash(call),
            Kind::Number(number) => call.number(*number),
            Kind::Part(part) | Kind::Index(part) => part.hash(call),
            Kind::Matrix(leaf) => call.leaf(leaf),
            Kind::Elementwise(op) => op.hash(call),
            Kind::Reduce(combine, each) => (combine, each).hash(call),
            Kind::Half(pairs, half) => (pairs, half).hash(call),
            Kind::Invalid(_) => call.give_up(),
        }
    }
}
