//! Shows the library's `tracing` events as notes: warnings and the use of a tuned plan, and more if `ANYGEMM_LOG` asks.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt};

use crate::error::{Error, Result, bad_input};

const VARIABLE: &str = "ANYGEMM_LOG";

/// A `listener` hears the events down to `debug`, whichever are shown.
pub fn show_events(listener: Option<impl Layer<Registry> + Send + Sync>) -> Result<()> {
    let level = match std::env::var_os(VARIABLE).filter(|level| !level.is_empty()) {
        Some(text) => text
            .to_string_lossy()
            .parse()
            .map_err(|_| bad_input!("{VARIABLE} is {text:?}: choose from off, error, warn, info, debug, trace"))?,
        None => LevelFilter::INFO,
    };
    let lines = fmt::layer().without_time().with_target(false).with_writer(|| Notes).with_filter(level);
    let listener = listener.map(|listener| listener.with_filter(LevelFilter::DEBUG));
    tracing::subscriber::set_global_default(Registry::default().with(listener).with(lines))
        .map_err(|error| Error::Failed(error.to_string()))
}

/// Each event arrives in one write.
struct Notes;

impl Write for Notes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        super::write_note(String::from_utf8_lossy(bytes).trim());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
