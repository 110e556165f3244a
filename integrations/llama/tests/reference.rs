//! Runs the program on a tiny checkpoint, and compares it with the same model written as plain loops.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;

const WORDS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const LAYERS: usize = 2;
const WIDTH: usize = 16;
const INNER: usize = 24;
/// Four heads of queries share two heads of keys and values.
const HEAD: usize = 4;
const SHARING: usize = 2;

/// Each tensor's shape and numbers.
struct Weights(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Weights {
    fn random() -> Self {
        let mut shapes = vec![
            ("model.embed_tokens".to_string(), vec![WORDS.len(), WIDTH]),
            ("model.norm".into(), vec![WIDTH]),
            ("lm_head".into(), vec![WORDS.len(), WIDTH]),
        ];
        let parts: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[WIDTH]),
            ("self_attn.q_proj", &[WIDTH, WIDTH]),
            ("self_attn.k_proj", &[WIDTH / SHARING, WIDTH]),
            ("self_attn.v_proj", &[WIDTH / SHARING, WIDTH]),
            ("self_attn.o_proj", &[WIDTH, WIDTH]),
            ("post_attention_layernorm", &[WIDTH]),
            ("mlp.gate_proj", &[INNER, WIDTH]),
            ("mlp.up_proj", &[INNER, WIDTH]),
            ("mlp.down_proj", &[WIDTH, INNER]),
        ];
        for layer in 0..LAYERS {
            shapes.extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape.to_vec())));
        }
        let mut rng = fastrand::Rng::with_seed(1);
        Self(BTreeMap::from_iter(shapes.into_iter().map(|(name, shape)| {
            let numbers = (0..shape.iter().product()).map(|_| 2.0 * rng.f32() - 1.0).collect();
            (name, (shape, numbers))
        })))
    }

    fn save(&self, folder: &Path, kind: &str) {
        let bytes =
            Vec::from_iter(self.0.values().map(|(_, all)| Vec::from_iter(all.iter().flat_map(|x| x.to_le_bytes()))));
        let tensors = self.0.iter().zip(&bytes).map(|((name, (shape, _)), bytes)| {
            (format!("{name}.weight"), TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
        });
        safetensors::serialize_to_file(tensors, None, &folder.join("model.safetensors")).unwrap();
        let config = json!({
            "model_type": kind, "vocab_size": WORDS.len(), "num_hidden_layers": LAYERS, "hidden_size": WIDTH,
            "intermediate_size": INNER, "num_attention_heads": WIDTH / HEAD, "max_position_embeddings": 32,
            "num_key_value_heads": WIDTH / HEAD / SHARING, "rms_norm_eps": 1e-5, "rope_theta": 100.0,
        });
        let vocabulary = BTreeMap::from_iter(WORDS.into_iter().zip(0..));
        let tokeniser = json!({
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "a"},
        });
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        fs::write(folder.join("tokenizer.json"), tokeniser.to_string()).unwrap();
    }

    fn times(&self, name: &str, x: &[f32]) -> Vec<f32> {
        self.0[name].1.chunks(x.len()).map(|row| dot(row, x)).collect()
    }

    fn norm(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let root = (dot(x, x) / WIDTH as f32 + 1e-5).sqrt();
        x.iter().zip(&self.0[name].1).map(|(x, weight)| x / root * weight).collect()
    }

    /// The logits of the token that follows.
    fn logits(&self, tokens: &[usize]) -> Vec<f32> {
        let table = &self.0["model.embed_tokens"].1;
        let mut stream = Vec::from_iter(tokens.iter().map(|token| table[token * WIDTH..][..WIDTH].to_vec()));
        for layer in 0..LAYERS {
            let (name, mut seen) = (|part: &str| format!("model.layers.{layer}.{part}"), Vec::new());
            for (position, x) in stream.iter_mut().enumerate() {
                let normed = self.norm(&name("input_layernorm"), x);
                let [q, k, v] = ["q", "k", "v"].map(|it| self.times(&name(&format!("self_attn.{it}_proj")), &normed));
                seen.push([turned(k, position), v]);
                add(x, self.times(&name("self_attn.o_proj"), &attend(&turned(q, position), &seen)));
                let normed = self.norm(&name("post_attention_layernorm"), x);
                let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.times(&name(part), &normed));
                let gated = Vec::from_iter(gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
                add(x, self.times(&name("mlp.down_proj"), &gated));
            }
        }
        self.times("lm_head", &self.norm("model.norm", &stream[tokens.len() - 1]))
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f32], y: Vec<f32>) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x += y);
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    logits.iter().map(|own| logits.iter().map(|other| (other - own).exp()).sum::<f32>().recip()).collect()
}

fn turned(mut heads: Vec<f32>, position: usize) -> Vec<f32> {
    for head in heads.chunks_mut(HEAD) {
        for pair in 0..HEAD / 2 {
            let (sin, cos) = (position as f32 * 100f32.powf(-2.0 * pair as f32 / HEAD as f32)).sin_cos();
            let (x, y) = (head[pair], head[pair + HEAD / 2]);
            (head[pair], head[pair + HEAD / 2]) = (x * cos - y * sin, x * sin + y * cos);
        }
    }
    heads
}

/// `seen` has the keys and the values of each position so far.
fn attend(queries: &[f32], seen: &[[Vec<f32>; 2]]) -> Vec<f32> {
    let mut attended = Vec::new();
    for (head, query) in queries.chunks(HEAD).enumerate() {
        let start = head / SHARING * HEAD;
        let scores = seen.iter().map(|[keys, _]| dot(query, &keys[start..]) / (HEAD as f32).sqrt());
        let shares = softmax(&Vec::from_iter(scores));
        let column = |column| Vec::from_iter(seen.iter().map(|[_, values]| values[start + column]));
        attended.extend((0..HEAD).map(|index| dot(&shares, &column(index))));
    }
    attended
}

fn text(tokens: &[usize]) -> String {
    Vec::from_iter(tokens.iter().map(|&token| WORDS[token])).join(" ")
}

/// Runs the program in a folder that holds the model and a `text.txt`.
fn run(kind: &str, tokens: &[usize], arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    Weights::random().save(folder.path(), kind);
    fs::write(folder.path().join("text.txt"), text(tokens)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    command.current_dir(&folder).args([".", "--device", "cpu"]).args(arguments).output().unwrap()
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn it_generates_the_likeliest_tokens() {
    let (weights, mut tokens) = (Weights::random(), vec![3, 1, 4]);
    let found = printed(run("llama", &[], &["--prompt", &text(&tokens), "--tokens", "12"]));
    for _ in 0..12 {
        let logits = weights.logits(&tokens);
        tokens.push((0..WORDS.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap());
    }
    assert_eq!(found, text(&tokens));
}

#[test]
fn its_perplexity_is_that_of_the_loops() {
    let (weights, tokens) = (Weights::random(), [3, 1, 4, 1, 5, 7, 2, 6, 5, 3, 0]);
    let losses = (1..tokens.len()).map(|next| -softmax(&weights.logits(&tokens[..next]))[tokens[next]].ln());
    let expected = (losses.sum::<f32>() / (tokens.len() - 1) as f32).exp();
    let line = printed(run("llama", &tokens, &["--perplexity", "text.txt"]));
    let found: f32 = line.rsplit(' ').next().unwrap().parse().unwrap();
    assert!((found / expected - 1.0).abs() < 1e-4, "{found} against {expected}");
}

#[test]
fn another_kind_of_model_and_too_long_a_text_are_refused() {
    for (kind, tokens, named) in [("gemma", "1", "\"gemma\""), ("llama", "40", "41 tokens")] {
        let output = run(kind, &[], &["--prompt", "a", "--tokens", tokens]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(named), "{message}");
    }
}
