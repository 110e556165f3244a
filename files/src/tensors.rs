//! The headers of a safetensors file, and of the shards that an index beside it lists.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;

use crate::{Entry, Holds, Model, Result, error, open_file, read_at, read_json};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const INDEX: &str = ".index.json";
const DAMAGED: &str = "the file is damaged or not safetensors, so download or save it again";

type Entries = BTreeMap<String, Result<Entry, String>>;

pub fn open(path: &Path) -> Result<Model> {
    let path = if path.is_dir() { path.join("model.safetensors") } else { path.into() };
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let index = path.with_file_name(index_name(&name));
    if index == path || (!path.exists() && index.exists()) {
        return Ok(Model { entries: listed(&index, &shards(&index)?), path, own: None, metadata: None });
    }
    let own = read_header(&path)?;
    let (names, mut entries) = (own.keys().cloned().collect(), Entries::new());
    if let Ok(shards) =
        shards(&index).map(|shards| Some(shards).filter(|shards| shards.values().any(|file| *file == name)))
    {
        entries.extend(shards.iter().flat_map(|shards| listed(&index, shards)));
    }
    entries.extend(own);
    Ok(Model { path, entries, own: Some(names), metadata: None })
}

/// `model.safetensors.index.json`, for that, for `model.safetensors` and for `model-00001-of-00002.safetensors`.
fn index_name(name: &str) -> String {
    let shard =
        name.rsplit_once("-of-").and_then(|(front, back)| Some((front.rsplit_once('-')?.0, back.split_once('.')?.1)));
    match shard {
        _ if name.to_ascii_lowercase().ends_with(INDEX) => name.into(),
        Some((stem, extension)) => format!("{stem}.{extension}{INDEX}"),
        None => format!("{name}{INDEX}"),
    }
}

/// The file of each tensor.
fn shards(index: &Path) -> Result<BTreeMap<String, String>> {
    serde_json::from_value(read_json(index)?["weight_map"].take())
        .map_err(|_| error!("{}: it has no weight_map from tensors to files: download it again", index.display()))
}

/// The tensors of all shards. One that is missing only matters once a tensor of it is wanted.
fn listed(index: &Path, shards: &BTreeMap<String, String>) -> Entries {
    let mut entries = Entries::new();
    for file in BTreeSet::from_iter(shards.values()) {
        let (path, names) = (index.with_file_name(PathBuf::from(file)), shards.iter().filter(|(_, own)| *own == file));
        let mut header = read_header(&path);
        entries.extend(names.map(|(name, _)| {
            let lacking = || Err(format!("{}, by the index, but that file lacks it: {DAMAGED}", path.display()));
            (
                name.clone(),
                header
                    .as_mut()
                    .map_err(|why| why.to_string())
                    .and_then(|header| header.remove(name).unwrap_or_else(lacking)),
            )
        }));
    }
    entries
}

/// Tensors whose shapes and offsets agree with each other and with the file's length.
fn read_header(path: &Path) -> Result<Entries> {
    let (mut file, mut prefix, shown) = (open_file(path)?, [0; 8], path.display());
    let length = file.metadata().map_err(|why| error!("{shown}: {why}"))?.len();
    file.read_exact(&mut prefix).map_err(|_| error!("{shown}: it has no header: {DAMAGED}"))?;
    let header = u64::from_le_bytes(prefix);
    if header > MAX_HEADER.min(length.saturating_sub(8)) {
        return Err(error!("{shown}: its header claims {header} bytes, in a file of {length}: {DAMAGED}"));
    }
    let text = read_at(path, 8, header).map_err(|why| error!("{shown}: {why}"))?;
    let metadata: Metadata =
        serde_json::from_slice(&text).map_err(|why| error!("{shown}: its header cannot be read ({why}): {DAMAGED}"))?;
    let (needed, present) = (metadata.data_len() as u64, length - 8 - header);
    if needed != present {
        return Err(error!("{shown}: its tensors take {needed} bytes, but {present} are there: {DAMAGED}"));
    }
    let entries = metadata.tensors().into_iter().map(|(name, info)| {
        let ([first, end], holds) =
            ([info.data_offsets.0, info.data_offsets.1].map(|at| at as u64), Holds::Elements(info.dtype));
        (
            name,
            Ok(Entry {
                file: path.into(),
                start: 8 + header + first,
                length: end - first,
                shape: info.shape.clone(),
                holds,
            }),
        )
    });
    Ok(entries.collect())
}
