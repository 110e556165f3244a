//! The tokeniser: a `tokenizer.json`, or the byte-pair encoding in a GGUF file's metadata.

use std::path::Path;

use anygemm_files::Model;
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

/// GGUF's types of the tokens that are matched whole: control tokens, and those that users added.
const WHOLE: [u64; 2] = [3, 4];
/// How Llama 3 cuts a text into words.
const LLAMA_3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub fn load(model: &Model, file: Option<&Path>) -> Result<Tokenizer> {
    if file.is_some() || !model.is_gguf() {
        let file = file.map_or_else(|| model.beside("tokenizer.json"), Path::to_owned);
        return Tokenizer::from_file(&file).map_err(|why| anyhow!("{}: {why}", file.display()));
    }
    let metadata = model.config()?;
    let get = |key: &str| &metadata[format!("tokenizer.ggml.{key}")];
    let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
    let is_llama_3 = get("pre") == "llama-bpe";
    let words = match (get("model").as_str(), get("pre").as_str()) {
        (Some("gpt2"), None | Some("gpt-2")) => json!([bytes(true)]),
        (Some("gpt2"), Some("smollm")) => json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
        (Some("gpt2"), _) if is_llama_3 => {
            let pattern = json!({"Regex": LLAMA_3_WORDS});
            json!([{"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false}, bytes(false)])
        }
        _ => bail!(
            "the file's tokeniser is {} with {}: pass the model's own with --tokenizer tokenizer.json",
            get("model"),
            get("pre")
        ),
    };
    let tokens = Vec::from_iter(get("tokens").as_array().into_iter().flatten().filter_map(Value::as_str));
    let whole = tokens
        .iter()
        .enumerate()
        .filter(|&(id, _)| get("token_type")[id].as_u64().is_some_and(|kind| WHOLE.contains(&kind)));
    let added = |(id, token): (usize, &&str)| {
        json!({
            "id": id, "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let vocabulary = Map::from_iter(tokens.iter().zip(0..).map(|(&token, id)| (token.into(), id.into())));
    let mut definition = json!({
        "added_tokens": Vec::from_iter(whole.map(added)),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": words},
        "decoder": bytes(true),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": get("merges"), "ignore_merges": is_llama_3},
    });
    if get("add_bos_token").as_bool().unwrap_or(is_llama_3) {
        let (first, text) = (get("bos_token_id"), json!({"Sequence": {"id": "A", "type_id": 0}}));
        ensure!(first.is_u64(), "the file starts each text with a token, but its bos_token_id is {first}");
        let (single, special) = (
            json!([{"SpecialToken": {"id": "first", "type_id": 0}}, text]),
            json!({"id": "first", "ids": [first], "tokens": ["first"]}),
        );
        definition["post_processor"] = json!({
            "type": "TemplateProcessing", "single": single, "pair": [text], "special_tokens": {"first": special},
        });
    }
    Tokenizer::from_bytes(definition.to_string()).map_err(|why| anyhow!("the file's tokeniser cannot be read: {why}"))
}
