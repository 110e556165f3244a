//! Generates text with a Llama-family model on any device of anygemm, and says how fast that was. The model is in
//! [`llama`]; this file is the command line.

mod config;
mod llama;
mod source;
mod tasks;
mod tokens;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anygemm::{Device, DeviceId, Element, bf16, f16};
use anygemm_files::Model;
use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, ValueEnum};

use crate::config::Config;
use crate::source::Source;
use crate::tasks::Runner;

/// The length of the prompt of a model without a tokeniser.
const RANDOM_PROMPT: usize = 512;

/// Continues a prompt with a Llama-family model, always with the likeliest token.
#[derive(Parser)]
#[command(name = "llama")]
struct Arguments {
    /// A GGUF file, or the folder of a safetensors checkpoint
    #[arg(required_unless_present = "random")]
    model: Option<PathBuf>,
    /// The text to continue
    #[arg(long, default_value = "The capital of France is")]
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value_t = 64)]
    tokens: usize,
    /// cpu, cuda, opencl, level-zero or vulkan, or one by number such as cuda:1 [default: the best]
    #[arg(long)]
    device: Option<DeviceId>,
    /// The type of the activations and of dense weights [default: f32 on the CPU, and bf16 on a GPU]
    #[arg(long = "type", value_name = "TYPE")]
    dtype: Option<Type>,
    /// A tokenizer.json [default: the model's own]
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// Prints the perplexity of this text, in place of generating one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "tokens", "random"])]
    perplexity: Option<PathBuf>,
    /// Expands quantised weights to the type of the activations as they are loaded
    #[arg(long)]
    dequantise: bool,
    /// Runs a model of random Q4_K and Q6_K weights on random tokens
    #[arg(long, value_name = "SIZE", conflicts_with_all = ["model", "prompt"])]
    random: Option<Size>,
    /// Compares the prompt's logits with those of the CPU in f32, in place of generating, and fails if they differ
    #[arg(long, conflicts_with = "perplexity")]
    compare: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Type {
    F32,
    Bf16,
    F16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Size {
    Small,
    /// The sizes of Llama 3 8B
    #[value(name = "8b")]
    Large,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let model = arguments.model.as_ref().map(Model::open).transpose()?;
    let device = arguments.device.map_or_else(Device::best, Device::open)?;
    let source = Source { model: model.as_ref(), device: &device, dequantises: arguments.dequantise };
    match arguments.dtype.unwrap_or(if device.id() == DeviceId::Cpu { Type::F32 } else { Type::Bf16 }) {
        // Each type comes with the relative error that --compare allows it.
        Type::F32 => run::<f32>(&arguments, &source, 1e-4),
        Type::Bf16 => run::<bf16>(&arguments, &source, 4e-2),
        Type::F16 => run::<f16>(&arguments, &source, 5e-3),
    }
}

fn run<T: Element>(arguments: &Arguments, source: &Source<'_>, tolerance: f64) -> Result<()> {
    let config =
        source.model.map_or_else(|| Ok(Config::made_up(arguments.random == Some(Size::Small))), Config::read)?;
    let tokeniser = source.model.map(|model| tokens::load(model, arguments.tokenizer.as_deref())).transpose()?;
    let text = match &arguments.perplexity {
        Some(file) => fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?,
        None => arguments.prompt.clone(),
    };
    let mut rng = fastrand::Rng::with_seed(0);
    let tokens = match &tokeniser {
        Some(tokeniser) => tokeniser.encode(text.as_str(), true).map_err(|why| anyhow!(why))?.get_ids().to_vec(),
        None => (0..RANDOM_PROMPT).map(|_| rng.u32(..config.vocabulary as u32)).collect(),
    };
    ensure!(!tokens.is_empty(), "the text has no token: write some");
    eprintln!("{} on {}", T::DTYPE, source.device);
    let runner = Runner::<T>::new(&config, source)?;
    if arguments.perplexity.is_some() {
        println!("perplexity of {} tokens: {:.4}", tokens.len(), runner.perplexity(&tokens)?);
    } else if arguments.compare {
        let reference = Runner::<f32>::new(&config, &Source { device: &Device::cpu(), dequantises: true, ..*source })?;
        let error = tasks::relative_error(&runner.logits(&tokens)?, &reference.logits(&tokens)?);
        ensure!(
            error <= tolerance,
            "the logits are {error:.2e} of their norm from the CPU's, but may be {tolerance:.0e}"
        );
        println!("the logits are {error:.2e} of their norm from the CPU's");
    } else {
        let mut decoder = tokeniser.as_ref().map(|tokeniser| tokeniser.decode_stream(true));
        let mut show = |token: u32| {
            let piece = decoder.as_mut().map(|decoder| decoder.step(token)).transpose().map_err(|why| anyhow!(why))?;
            write!(io::stdout(), "{}", piece.flatten().unwrap_or_default())?;
            Ok(io::stdout().flush()?)
        };
        tokens.iter().try_for_each(|&token| show(token))?;
        let speed = runner.generate(&tokens, arguments.tokens, show)?;
        println!();
        eprintln!("{speed}");
    }
    Ok(())
}
