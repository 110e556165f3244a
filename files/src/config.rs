//! How a checkpoint's configuration says that a layer is quantised.

use anygemm::Format;
use regex_lite::Regex;
use serde_json::Value;

use crate::{Model, Result, error, read_json};

/// The files in which some tools keep what others put into `config.json`, each with its method.
const OTHER_FILES: [(&str, &str); 3] =
    [("quantize_config.json", "gptq"), ("quant_config.json", "awq"), ("hf_quant_config.json", "modelopt")];
const METHODS: &str = "gptq, awq, compressed-tensors, fp8, fbgemm_fp8, mxfp4 and modelopt";

#[derive(Clone, Copy, Debug)]
pub enum Scheme {
    Gguf(Format),
    Gptq { integers: Integers, version: u32 },
    Awq { group: Option<usize> },
    CompressedTensors { integers: Integers, has_zeros: bool },
    Mxfp4,
    Nvfp4 { divides: bool },
    Fp8 { block: Option<[usize; 2]> },
}

#[derive(Clone, Copy, Debug)]
pub struct Integers {
    pub bits: u32,
    pub group: Option<usize>,
    /// Whether the layer must have a `g_idx`.
    pub is_reordered: bool,
}

/// One object of a configuration. Its errors are sentences without the file's name.
#[derive(Clone, Copy)]
struct Settings<'a>(&'a Value);

impl<'a> Settings<'a> {
    /// The first of `keys` that has a value.
    fn get(self, keys: &[&str]) -> &'a Value {
        keys.iter().map(|&key| &self.0[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
    }

    /// A word in lower case, which is empty if there is none.
    fn word(self, keys: &[&str]) -> String {
        self.get(keys).as_str().unwrap_or_default().to_lowercase()
    }

    fn count(self, keys: &[&str]) -> Result<usize, String> {
        let count = self.get(keys).as_u64().and_then(|count| u32::try_from(count).ok());
        count
            .map(|count| count as usize)
            .ok_or_else(|| format!("its {} is {}, but must be a count", keys[0], self.get(keys)))
    }

    /// A group size, of which −1 means all columns.
    fn group(self, keys: &[&str]) -> Result<Option<usize>, String> {
        if self.get(keys) == -1 { Ok(None) } else { self.count(keys).map(Some) }
    }

    fn block(self, key: &str) -> Result<Option<[usize; 2]>, String> {
        serde_json::from_value(self.0[key].clone())
            .map_err(|_| format!("its {key} is {}, but must be two counts", self.0[key]))
    }
}

/// The scheme of the layer `name`. A model may have none, unless the tensors show that the layer `is_quantised`.
pub fn scheme(model: &Model, name: &str, is_quantised: bool) -> Result<Option<Scheme>> {
    let (path, mut found) = (model.beside("config.json"), None);
    if path.exists() {
        let config = read_json(&path)?;
        let keys = ["quantization_config", "compression_config"];
        let own = [&config, &config["text_config"]].map(|config| Settings(config).get(&keys).clone());
        found = own.into_iter().find(Value::is_object).map(|settings| (path.clone(), settings, ""));
    }
    for (path, method) in OTHER_FILES.map(|(file, method)| (model.beside(file), method)) {
        if found.is_none() && path.exists() {
            found = Some((path.clone(), read_json(&path)?, method));
        }
    }
    let Some((path, settings, method)) = found else {
        if !is_quantised {
            return Ok(None);
        }
        let lack = if path.exists() { "has no quantization_config" } else { "is missing" };
        return Err(error!(
            "{name} is quantised, but {} {lack}: put the model's own beside its tensors",
            path.display()
        ));
    };
    let stated = Settings(&settings).word(&["quant_method"]);
    of_method(if stated.is_empty() { method } else { &stated }, Settings(&settings), name)
        .map(Some)
        .map_err(|why| error!("{name} cannot be read as {} describes it: {why}", path.display()))
}

fn of_method(method: &str, settings: Settings<'_>, name: &str) -> Result<Scheme, String> {
    Ok(match method {
        "gptq" => gptq(settings, name)?,
        "awq" => {
            let (bits, layout) = (settings.count(&["bits", "w_bit"])?, settings.word(&["version"]));
            if bits != 4 || !matches!(&*layout, "gemm" | "") {
                return Err(format!(
                    "it is AWQ of {bits} bits in the layout {layout:?}, but only 4 bits in \"gemm\" are read"
                ));
            }
            Scheme::Awq { group: settings.group(&["group_size", "q_group_size"])? }
        }
        "compressed-tensors" | "compressed_tensors" => compressed_tensors(group_of(settings, name)?)?,
        "fp8" | "fbgemm_fp8" => Scheme::Fp8 { block: settings.block("weight_block_size")? },
        "mxfp4" => Scheme::Mxfp4,
        "modelopt" | "modelopt_fp4" => {
            let inner =
                if settings.0["quantization"].is_object() { Settings(&settings.0["quantization"]) } else { settings };
            match &*inner.word(&["quant_algo"]) {
                "nvfp4" => Scheme::Nvfp4 { divides: false },
                "fp8" | "fp8_per_channel_per_token" => Scheme::Fp8 { block: None },
                other => return Err(format!("its quant_algo is {other:?}, but only NVFP4 and FP8 are read")),
            }
        }
        _ => return Err(format!("its quant_method is {method:?}, but the known ones are {METHODS}")),
    })
}

fn gptq(settings: Settings<'_>, name: &str) -> Result<Scheme, String> {
    // The first pattern of `dynamic` that matches overrides the settings.
    let mut own = settings.0.clone();
    for (pattern, changes) in settings.0["dynamic"].as_object().into_iter().flatten() {
        if !pattern.starts_with("-:") && matches(pattern.trim_start_matches("+:"), name)? {
            changes.as_object().into_iter().flatten().for_each(|(key, value)| own[key] = value.clone());
            break;
        }
    }
    let own = Settings(&own);
    let version = match &*own.word(&["checkpoint_format", "format"]) {
        "" | "gptq" if own.0["is_marlin_format"] != true => 1,
        "gptq_v2" => 2,
        other => {
            return Err(format!("its checkpoint_format is {other:?} or Marlin's, but only gptq and gptq_v2 are read"));
        }
    };
    let (bits, group) = (own.count(&["bits"])? as u32, own.group(&["group_size"])?);
    Ok(Scheme::Gptq {
        integers: Integers { bits, group, is_reordered: own.0["desc_act"] == true && group.is_some() },
        version,
    })
}

/// Whether a pattern matches the start of `name`, as Python's `re.match` asks.
fn matches(pattern: &str, name: &str) -> Result<bool, String> {
    let regex = Regex::new(&format!("^(?:{pattern})"))
        .map_err(|why| format!("its pattern {pattern:?} cannot be read: {why}"))?;
    Ok(regex.is_match(name))
}

/// The settings for the weights of the layer `name`: by its name, by a pattern, or else by its class.
fn group_of<'a>(settings: Settings<'a>, name: &str) -> Result<Settings<'a>, String> {
    let groups = Vec::from_iter(settings.0["config_groups"].as_object().into_iter().flat_map(|groups| groups.values()));
    if let [only] = groups[..] {
        return Ok(Settings(&only["weights"]));
    }
    let mut best = None;
    for group in groups {
        for target in group["targets"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let rank = match target.strip_prefix("re:") {
                _ if target == name => 3,
                Some(pattern) if matches(pattern, name)? => 2,
                _ => u8::from(target == "Linear"),
            };
            if rank > best.map_or(0, |(rank, _)| rank) {
                best = Some((rank, Settings(&group["weights"])));
            }
        }
    }
    best.map(|(_, weights)| weights).ok_or_else(|| "none of its config_groups has the layer among its targets".into())
}

fn compressed_tensors(weights: Settings<'_>) -> Result<Scheme, String> {
    let (bits, kind, strategy) = (weights.count(&["num_bits"])?, weights.word(&["type"]), weights.word(&["strategy"]));
    let group = if weights.0["group_size"].is_null() { None } else { weights.group(&["group_size"])? };
    let has_zeros = weights.0["symmetric"] == false;
    Ok(match (&*kind, bits, group) {
        ("int" | "", ..) if strategy != "block" => {
            let is_reordered =
                weights.0["actorder"] == true || matches!(&*weights.word(&["actorder"]), "group" | "dynamic");
            Scheme::CompressedTensors { integers: Integers { bits: bits as u32, group, is_reordered }, has_zeros }
        }
        ("float", 4, Some(16)) if !has_zeros => Scheme::Nvfp4 { divides: true },
        ("float", 4, Some(32)) if !has_zeros => Scheme::Mxfp4,
        ("float", 8, _) if !has_zeros => {
            Scheme::Fp8 { block: weights.block("block_structure")?.or(group.map(|group| [1, group])) }
        }
        _ => return Err(format!("its weights are {}, but only int4, int8, NVFP4, MXFP4 and fp8 are read", weights.0)),
    })
}
