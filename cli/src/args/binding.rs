//! A name in a formula, and the file that it stands for.

use std::path::PathBuf;
use std::str::FromStr;

use anygemm::Formula;

/// One `--with NAME=FILE`.
#[derive(Clone)]
pub struct Binding {
    pub name: String,
    pub file: PathBuf,
}

impl FromStr for Binding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
        let (name, file) = parts.ok_or("write NAME=FILE, as in bias=bias.npy")?;
        Formula::check_name(name.trim()).map_err(|error| error.to_string())?;
        Ok(Self { name: name.trim().into(), file: file.into() })
    }
}
