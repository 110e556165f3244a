//! One array of a `.npz` file, which is a zip archive of `.npy` files. Only that member is read.

use std::fs::File;
use std::io::BufReader;

use zip::ZipArchive;

use super::{Stored, choose, npy};

pub const EXTENSION: &str = ".npz";
/// What `numpy.savez` adds to each name.
const SUFFIX: &str = ".npy";

pub fn read(file: File, array: &str) -> Result<Stored, String> {
    let unreadable = |error| format!("it cannot be read as a .npz file ({error}): save it again with numpy.savez");
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(unreadable)?;
    let members = archive.file_names().map(|name| name.map(String::from));
    let members = members.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
    // As in `numpy.load`, a member answers to its name with and without the suffix.
    let short = |member: &String| member.strip_suffix(SUFFIX).unwrap_or(member).to_owned();
    let name = match members.iter().any(|member| member == array) {
        true => array.into(),
        false => choose(members.iter().map(short).collect(), array, "array", EXTENSION)?,
    };
    let full = if members.contains(&name) { name.clone() } else { format!("{name}{SUFFIX}") };
    let member = archive.by_name(&full).map_err(unreadable)?;
    let length = member.size();
    npy::read(member, Some(length)).map_err(|why| format!("{name:?}: {why}"))
}
