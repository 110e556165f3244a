//! The headers of a GGUF file and of its other shards.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use gguf_rs_lib::format::metadata::MetadataValue;
use gguf_rs_lib::reader::GGUFFileReader;
use serde_json::Value;

use crate::{Dtype, Entry, Holds, Model, Result, error, open_file};

const DAMAGED: &str = "the file is damaged or not GGUF, so download or save it again";

pub fn open(path: &Path) -> Result<Model> {
    let mut entries = BTreeMap::new();
    let mut metadata = add(path, &mut entries)?;
    for (number, shard) in
        shards(path, metadata["split.count"].as_u64().unwrap_or(1)).filter(|(_, shard)| shard != path)
    {
        let own = add(&shard, &mut entries)?;
        if number == 1 {
            metadata = own;
        }
    }
    Ok(Model { path: path.into(), entries, own: None, metadata: Some(metadata) })
}

/// The files of a model in `count` shards, whose names end as in `-00001-of-00003.gguf`, with their numbers.
fn shards(path: &Path, count: u64) -> impl Iterator<Item = (u64, PathBuf)> {
    let name = path.file_name().and_then(|name| name.to_str());
    let parts = name
        .and_then(|name| name.rsplit_once("-of-"))
        .and_then(|(front, back)| Some((front.rsplit_once('-')?.0, back)));
    let parts = parts.filter(|_| count > 1);
    parts.into_iter().flat_map(move |(stem, back)| {
        (1..=count).map(move |number| (number, path.with_file_name(format!("{stem}-{number:05}-of-{back}"))))
    })
}

/// Adds a file's tensors, and returns its metadata.
fn add(path: &Path, entries: &mut BTreeMap<String, Result<Entry, String>>) -> Result<Value> {
    let damaged = |why| error!("{}: its header cannot be read ({why}): {DAMAGED}", path.display());
    let reader = GGUFFileReader::new(BufReader::new(open_file(path)?)).map_err(damaged)?;
    for info in reader.tensor_infos() {
        let holds = match info.tensor_type().name() {
            "F16" => Holds::Elements(Dtype::F16),
            "BF16" => Holds::Elements(Dtype::BF16),
            "F32" => Holds::Elements(Dtype::F32),
            "F64" => Holds::Elements(Dtype::F64),
            "I8" => Holds::Elements(Dtype::I8),
            "I16" => Holds::Elements(Dtype::I16),
            "I32" => Holds::Elements(Dtype::I32),
            "I64" => Holds::Elements(Dtype::I64),
            name => name
                .parse()
                .ok()
                .filter(|format: &anygemm::Format| format.gguf_block().is_some())
                .map_or(Holds::Other(name), Holds::Blocks),
        };
        let (start, length) = (
            reader.tensor_data_offset().saturating_add(info.data_offset()),
            info.checked_expected_data_size().map_err(damaged)?,
        );
        let shape = info.shape().dims().iter().rev().map(|&size| size as usize).collect();
        entries.insert(info.name().into(), Ok(Entry { file: path.into(), start, length, shape, holds }));
    }
    Ok(reader.metadata().iter().map(|(key, value)| (key.clone(), json(value))).collect())
}

fn json(value: &MetadataValue) -> Value {
    match value {
        MetadataValue::Array(array) => array.iter().map(json).collect(),
        MetadataValue::String(text) => text.as_str().into(),
        MetadataValue::Bool(flag) => (*flag).into(),
        MetadataValue::F32(_) | MetadataValue::F64(_) => value.as_f64().into(),
        _ => value.as_u64().map_or_else(|| value.as_i64().into(), Value::from),
    }
}
