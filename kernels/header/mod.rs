//! The schedule's body as a function that a user's kernel calls, with plain pointers, sizes and leading dimensions.
//!
//! [`signature`] lists those parameters, [`mod@derive`] records the body's arguments from them, and [`checks`] states
//! what the body assumes of them. Each backend wraps the result in a template of its own language.

mod checks;
mod derive;
mod signature;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use self::signature::{Kind, Parameter, Signature, Terms};
use crate::ir::Function;
use crate::ir::text::{Text, list};
use crate::problem::Plan;
use crate::tile::{Kernel, Spec};

/// What multiplies one tile. The function's parameters are the tile's number, and then the signature's.
pub struct Routine<'a> {
    pub name: &'a str,
    pub signature: &'a Signature<'a>,
    pub kernel: Kernel,
    pub function: Function,
    /// The offset in shared memory at which the routine leaves the code of a fault.
    fault_word: u32,
}

/// What a template needs to know of its language.
pub struct Dialect {
    /// A template, in which `${word}` stands for a piece of text.
    pub template: &'static str,
    pub type_name: fn(Kind) -> String,
    /// How it declares a constant.
    pub constant: fn(header: &str, name: &str, value: u32) -> String,
}

impl<'a> Routine<'a> {
    pub fn new(name: &'a str, signature: &'a Signature<'a>, (mut kernel, body): (Kernel, Function)) -> Self {
        let fault_word = kernel.shared_bytes.next_multiple_of(4);
        if !kernel.faults.is_empty() {
            kernel.shared_bytes = fault_word + 4;
        }
        let function = derive::function(signature, &kernel.arguments, fault_word, body);
        Self { name, signature, kernel, function, fault_word }
    }

    pub fn spec(&self) -> &Spec {
        self.signature.spec
    }

    /// Fills in a language's template, with `own` for the words that only it has.
    pub fn fill(&self, language: &Dialect, own: &[(&str, String)]) -> String {
        let (signature, spec) = (self.signature, self.spec());
        let parameters = signature.parameters();
        let declared = |parameter: &Parameter| format!("{} {}", (language.type_name)(parameter.kind), parameter.name);
        let counted = || parameters.iter().filter(|parameter| ["m", "n", "batch"].contains(&parameter.name.as_str()));
        let [tile_m, tile_n] = signature.tile();
        let shape = [
            ("threads", self.kernel.threads),
            ("shared_bytes", self.kernel.shared_bytes),
            ("tile_m", tile_m),
            ("tile_n", tile_n),
        ];
        let alignments = signature.matrices.iter().map(|matrix| (format!("alignment_{}", matrix.name), matrix.vector));
        let constants = shape.into_iter().map(|(name, value)| (name.into(), value)).chain(alignments);
        let wide = (language.type_name)(Kind::Stride);
        let common = [
            ("name", self.name.into()),
            ("target", spec.target.to_string()),
            ("plan", Plan::from(spec.config).to_string()),
            ("matrices", lines(signature.matrices.iter().map(|matrix| format!("//   {matrix}")))),
            ("constants", lines(constants.map(|(name, value)| (language.constant)(self.name, &name, value)))),
            ("parameters", list(parameters.iter().map(declared))),
            ("arguments", list(parameters.iter().map(|parameter| &parameter.name))),
            ("counted_parameters", list(counted().map(declared))),
            ("counted_arguments", list(counted().map(|parameter| &parameter.name))),
            ("tiles", checks::tiles(signature, &wide)),
            ("checks_data", u32::from(!self.kernel.faults.is_empty()).to_string()),
            ("fault_word", (self.fault_word / 4).to_string()),
            ("faults", self.refusals(checks::of_data(&self.kernel.faults))),
            ("checks", self.refusals(checks::all(signature, &wide))),
        ];
        let words = [&common[..], own].concat();
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(&words) as u32;
        substitute(language.template, &[words, vec![("fingerprint", format!("{fingerprint:#x}"))]].concat())
    }

    /// Statements that return the message of the first condition that holds.
    pub fn refusals(&self, faults: impl IntoIterator<Item = [String; 2]>) -> String {
        lines(faults.into_iter().map(|[fault, message]| format!("  if ({fault}) return \"{}: {message}\";", self.name)))
    }
}

/// The text that `write` leaves, without its last line break.
pub fn written(write: impl FnOnce(&mut Text)) -> String {
    let mut text = Text::default();
    write(&mut text);
    text.finish().trim_end().into()
}

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().collect::<Vec<_>>().join("\n")
}

/// Replaces each `${word}`.
fn substitute(template: &str, words: &[(&str, String)]) -> String {
    let mut parts = template.split("${");
    let start = parts.next().unwrap_or_default().to_string();
    parts.fold(start, |text, part| {
        let (word, rest) = part.split_once('}').expect("a template closes its braces");
        let (_, value) = words.iter().find(|(known, _)| *known == word).expect("a template uses known words");
        text + value + rest
    })
}
