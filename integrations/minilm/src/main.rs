//! Embeds sentences with sentence-transformers/all-MiniLM-L6-v2 on any device of anygemm, and says how fast that was.
//! The model is in [`bert`]; this file is the command line.

mod bert;
#[cfg(feature = "candle")]
mod candle;
mod checkpoint;
mod similarity;
mod tokens;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anygemm::{Device, DeviceId, Element, bf16, f16};
use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::bert::Bert;
use crate::checkpoint::Checkpoint;
use crate::tokens::Batch;

/// How many sentences are shown with their nearest neighbour.
const SHOWN: usize = 12;

/// Embeds sentences with all-MiniLM-L6-v2, and shows which are alike.
#[derive(Parser)]
#[command(name = "minilm")]
struct Arguments {
    /// A text file with a sentence on each line [default: twelve samples]
    sentences: Option<PathBuf>,
    /// A folder with config.json, tokenizer.json and model.safetensors [default: from the Hugging Face hub]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// cpu, cuda, opencl, level-zero or vulkan, or one by number such as cuda:1 [default: the best]
    #[arg(long)]
    device: Option<DeviceId>,
    /// The type of the weights and activations
    #[arg(long = "type", value_name = "TYPE", default_value = "f32")]
    dtype: Type,
    /// The most sentences in one pass through the model
    #[arg(long, default_value = "256")]
    batch: NonZeroUsize,
    /// How many timed runs follow the first, which compiles the kernels
    #[arg(long, default_value_t = 5)]
    repeat: usize,
    /// Writes the embeddings as JSON
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Fails unless each embedding has a cosine of 0.9999 (0.999 in a 16-bit type) with that of an earlier --output
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Writes a copy of the model that knows only the words of these sentences, into a new folder
    #[arg(long, value_name = "FOLDER")]
    cut: Option<PathBuf>,
    /// Runs candle's own BERT, in f32 on the CPU, in place of anygemm
    #[cfg(feature = "candle")]
    #[arg(long, conflicts_with_all = ["device", "dtype"])]
    candle: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Type {
    F32,
    Bf16,
    F16,
}

/// Gives a batch's embeddings, one after another.
type Model = Box<dyn Fn(&Batch) -> Result<Vec<f32>>>;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let text = match &arguments.sentences {
        Some(file) => fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?,
        None => include_str!("../sentences.txt").into(),
    };
    let sentences = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()).map(String::from));
    ensure!(!sentences.is_empty(), "the file has no sentence: write one on each line");

    let checkpoint = arguments.model.as_deref().map_or_else(Checkpoint::from_hub, Checkpoint::from_folder)?;
    let tokens = tokens::tokenize(&checkpoint, &sentences)?;
    if let Some(folder) = &arguments.cut {
        checkpoint.write_cut(&tokens.iter().flatten().copied().collect(), folder)?;
    }
    let batches = tokens.chunks(arguments.batch.get()).map(|tokens| Batch::new(&checkpoint, tokens));
    let batches = batches.collect::<Result<Vec<_>>>()?;

    let embeddings = run(&load(&arguments, &checkpoint)?, &batches, arguments.repeat)?;
    let embeddings = Vec::from_iter(embeddings.chunks(checkpoint.config.hidden_size).map(Vec::from));
    for (index, sentence) in sentences.iter().enumerate().take(SHOWN) {
        if let Some((other, cosine)) = similarity::nearest(&embeddings, index) {
            println!("{cosine:5.2}  {sentence:<56.56}  {:.56}", sentences[other]);
        }
    }
    if let Some(file) = &arguments.against {
        let least = if arguments.dtype == Type::F32 { 0.9999 } else { 0.999 };
        println!("lowest cosine with {}: {:.7}", file.display(), similarity::compare(&embeddings, file, least)?);
    }
    if let Some(file) = &arguments.output {
        fs::write(file, serde_json::to_vec(&embeddings)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn load(arguments: &Arguments, checkpoint: &Checkpoint) -> Result<Model> {
    fn typed<T: Element>(device: &Device, checkpoint: &Checkpoint, narrow: fn(f32) -> T) -> Result<Model> {
        println!("{} on {device}", T::DTYPE);
        let bert = Bert::load(device, checkpoint, narrow)?;
        Ok(Box::new(move |batch| bert.embed(batch)))
    }

    #[cfg(feature = "candle")]
    if arguments.candle {
        println!("f32 with candle on the CPU");
        let model = candle::load(checkpoint)?;
        return Ok(Box::new(move |batch| candle::embed(&model, batch)));
    }
    let device = arguments.device.map_or_else(Device::best, Device::open)?;
    match arguments.dtype {
        Type::F32 => typed(&device, checkpoint, |value| value),
        Type::Bf16 => typed(&device, checkpoint, bf16::from_f32),
        Type::F16 => typed(&device, checkpoint, f16::from_f32),
    }
}

/// Embeds all batches, and prints the time from tokens on the host to embeddings on the host.
fn run(model: &Model, batches: &[Batch], repeat: usize) -> Result<Vec<f32>> {
    let once = || -> Result<_> {
        let start = Instant::now();
        let embeddings = batches.iter().map(model).collect::<Result<Vec<_>>>()?;
        Ok((start.elapsed().as_secs_f64(), embeddings))
    };
    let sentences: usize = batches.iter().map(|batch| batch.shape[0]).sum();
    let slots = Vec::from_iter(batches.iter().flat_map(|batch| &batch.present));
    let tokens = slots.iter().filter(|&&&present| present).count();
    let (first, embeddings) = once()?;
    println!("{sentences} sentences, {tokens} tokens ({} with padding); first run: {:.1} ms", slots.len(), first * 1e3);

    let mut times = (0..repeat).map(|_| Ok(once()?.0)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    if let Some(median) = times.get(repeat / 2) {
        let [sentences, tokens] = [sentences, tokens].map(|count| count as f64 / median);
        println!("median of {repeat} more: {:.2} ms, {sentences:.0} sentences/s, {tokens:.0} tokens/s", median * 1e3);
    }
    Ok(embeddings.concat())
}
