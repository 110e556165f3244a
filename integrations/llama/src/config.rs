//! A model's sizes and its rotary embedding, from GGUF's metadata or from `config.json`.

use std::f64::consts::TAU;

use anygemm::Pairs;
use anygemm_files::Model;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::source::floats;

#[derive(Clone)]
pub struct Config {
    pub vocabulary: usize,
    pub layers: usize,
    pub width: usize,
    /// The width of the feed-forward network.
    pub inner: usize,
    /// The heads of keys and values, the heads of queries that share each, and the width of a head.
    pub heads: usize,
    pub sharing: usize,
    pub head: usize,
    /// The most tokens that it attends to.
    pub context: usize,
    pub epsilon: f32,
    /// Which columns of a head are turned together, and each pair's angle from one position to the next.
    pub pairs: Pairs,
    pub frequencies: Vec<f64>,
    /// The tokens that end a text.
    pub ends: Vec<u32>,
}

fn frequencies(base: f64, head: usize) -> Vec<f64> {
    (0..head / 2).map(|pair| base.powf(-2.0 * pair as f64 / head as f64)).collect()
}

impl Config {
    /// A model with the layers of Llama 3 8B, or `is_small` enough for the CPU to follow.
    pub fn made_up(is_small: bool) -> Self {
        let [vocabulary, layers, width, inner, heads, head] =
            if is_small { [1000, 2, 512, 768, 2, 64] } else { [128_256, 32, 4096, 14_336, 8, 128] };
        let (pairs, frequencies) = (Pairs::Interleaved, frequencies(5e5, head));
        Self {
            vocabulary,
            layers,
            width,
            inner,
            heads,
            sharing: 4,
            head,
            context: 8192,
            epsilon: 1e-5,
            pairs,
            frequencies,
            ends: Vec::new(),
        }
    }

    pub fn read(model: &Model) -> Result<Self> {
        let json = model.config()?;
        let get = |gguf: &str, checkpoint: &str| &json[if model.is_gguf() { gguf } else { checkpoint }];
        let size = |gguf, checkpoint| {
            let size = get(gguf, checkpoint).as_u64().filter(|size| (1..1 << 31).contains(size));
            size.map(|size| size as usize)
                .with_context(|| format!("the model's {checkpoint} is {}, but must be a size", get(gguf, checkpoint)))
        };
        let kind = get("general.architecture", "model_type");
        ensure!(
            kind == "llama" || kind == "mistral",
            "the model is of the kind {kind}, but this program runs llama and mistral"
        );
        ensure!(
            json["hidden_act"].as_str().is_none_or(|name| name == "silu"),
            "the model has {}, but this program has silu",
            json["hidden_act"]
        );
        if let Some(name) = model.names().find(|name| name.ends_with(".bias") || name.contains("_exps")) {
            bail!("the model has the tensor {name}, but this program runs no biases or experts");
        }
        let (width, queries) = (
            size("llama.embedding_length", "hidden_size")?,
            size("llama.attention.head_count", "num_attention_heads")?,
        );
        let heads = size("llama.attention.head_count_kv", "num_key_value_heads").unwrap_or(queries);
        let head = size("llama.attention.key_length", "head_dim").unwrap_or(width / queries);
        ensure!(
            queries.is_multiple_of(heads) && head.is_multiple_of(2),
            "{queries} heads of {head} columns cannot share {heads} heads of keys"
        );
        let rope = [&json["rope_parameters"], &json["rope_scaling"]]
            .into_iter()
            .find(|rope| rope.is_object())
            .unwrap_or(&Value::Null);
        let base = get("llama.rope.freq_base", "rope_theta").as_f64().or(rope["rope_theta"].as_f64()).unwrap_or(1e4);
        let (ends, context) = (
            get("tokenizer.ggml.eos_token_id", "eos_token_id"),
            size("llama.context_length", "max_position_embeddings")?,
        );
        let ends = ends.as_array().into_iter().flatten().chain([ends, &json["tokenizer.ggml.eot_token_id"]]);
        Ok(Self {
            vocabulary: json["tokenizer.ggml.tokens"]
                .as_array()
                .map_or_else(|| size("llama.vocab_size", "vocab_size"), |all| Ok(all.len()))?,
            layers: size("llama.block_count", "num_hidden_layers")?,
            width,
            inner: size("llama.feed_forward_length", "intermediate_size")?,
            heads,
            sharing: queries / heads,
            head,
            // Up to its size, a sliding window hides nothing.
            context: size("llama.attention.sliding_window", "sliding_window")
                .map_or(context, |window| window.min(context)),
            epsilon: get("llama.attention.layer_norm_rms_epsilon", "rms_norm_eps").as_f64().unwrap_or(1e-6) as f32,
            pairs: if model.is_gguf() { Pairs::Interleaved } else { Pairs::SideBySide },
            frequencies: scaled(frequencies(base, head), model, &json, rope)?,
            ends: ends.filter_map(Value::as_u64).map(|token| token as u32).collect(),
        })
    }
}

/// The frequencies of a model whose context was lengthened.
fn scaled(mut frequencies: Vec<f64>, model: &Model, json: &Value, rope: &Value) -> Result<Vec<f64>> {
    if model.has("rope_freqs.weight") {
        let divisors = floats(model.layer("rope_freqs.weight")?, &[frequencies.len()])?;
        frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= f64::from(divisor));
    }
    let kind =
        [&rope["rope_type"], &rope["type"], &json["llama.rope.scaling.type"]].into_iter().find_map(Value::as_str);
    let number = |key: &str| {
        rope[key]
            .as_f64()
            .or(json[format!("llama.rope.scaling.{key}")].as_f64())
            .with_context(|| format!("the rope's scaling has no {key}"))
    };
    for frequency in &mut frequencies {
        let kept = match kind {
            None | Some("default" | "none") => continue,
            Some("linear") => 0.0,
            Some("llama3") => {
                let (turns, low) =
                    (number("original_max_position_embeddings")? * *frequency / TAU, number("low_freq_factor")?);
                ((turns - low) / (number("high_freq_factor")? - low)).clamp(0.0, 1.0)
            }
            Some(other) => bail!("the model scales its rope by {other:?}, but this program knows linear and llama3"),
        };
        *frequency *= kept + (1.0 - kept) / number("factor")?;
    }
    Ok(frequencies)
}
