//! Everything that leaves the process: results on standard output, notes and progress on standard error, and files.
//! Unlike `println!`, nothing here panics when a stream is closed.

mod events;
mod file;
mod table;

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

pub use self::events::show_events;
pub use self::file::Destination;
pub use self::table::{Cell, Column, Format, Table};
use crate::error::{Error, Result};

/// Lifts the progress bar off the terminal while a line is printed.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes a formatted line to standard error.
macro_rules! note {
    ($($message:tt)+) => {
        $crate::output::write_note(&format!($($message)+))
    };
}
pub(crate) use note;

pub fn write_note(line: &str) {
    // The harness of unit tests captures nothing but the macro.
    if cfg!(test) {
        return eprintln!("{line}");
    }
    // With standard error gone there is nobody left to tell.
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

/// Writes to standard output at once.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let written = BARS.suspend(|| io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::Failed(format!("cannot write to standard output: {error}")),
    })
}

/// A bar on standard error, if that is a terminal. It vanishes when it is dropped.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:32} {pos}/{len} {elapsed} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Sizes as people write them: `4×8`.
pub fn sizes(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("×")
}

/// The same for an array, which may have no axis.
pub fn sizes_or_scalar(shape: &[usize]) -> String {
    if shape.is_empty() { "a scalar".into() } else { sizes(shape) }
}
