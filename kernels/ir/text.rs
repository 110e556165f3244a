//! Indented text, for the printers.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Text {
    text: String,
    depth: usize,
}

impl Text {
    pub fn line(&mut self, line: impl Display) {
        self.text.extend(std::iter::repeat_n("  ", self.depth));
        writeln!(self.text, "{line}").expect("a string takes all that is written to it");
    }

    /// `head`, then `body` in braces.
    pub fn block(&mut self, head: impl Display, body: impl FnOnce(&mut Self)) {
        self.line(format_args!("{head}{{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    pub fn finish(self) -> String {
        self.text
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
