//! What the program does with a model: generating, measuring perplexity, and listing logits.

use std::fmt::Write;
use std::time::Instant;

use anygemm::{Device, Each, Element, Expr};
use anyhow::{Result, ensure};

use crate::config::Config;
use crate::llama::{Llama, Text};
use crate::source::Source;

/// The most tokens that are read at once, and the length of the pieces in which perplexity is measured.
const PIECE: usize = 512;
/// The last tokens of a prompt, which [`Runner::logits`] reads one at a time, as when generating.
const SINGLES: usize = 3;

pub struct Runner<T: Element> {
    model: Llama<T>,
    config: Config,
    device: Device,
}

impl<T: Element> Runner<T> {
    pub fn new(config: &Config, source: &Source<'_>) -> Result<Self> {
        Ok(Self { model: Llama::load(config, source)?, config: config.clone(), device: source.device.clone() })
    }

    fn text(&self, tokens: usize) -> Result<Text<T>> {
        let most = self.config.context;
        ensure!(
            tokens <= most,
            "the text would have {tokens} tokens, but the model takes {most}: shorten it, or lower --tokens"
        );
        Ok(Text::new(&self.device, &self.config, tokens)?)
    }

    /// Reads `tokens`, and gives the likeliest next one.
    fn next(&self, text: &mut Text<T>, tokens: &[u32]) -> Result<u32> {
        tokens.chunks(PIECE).try_for_each(|piece| self.model.read(text, piece))?;
        let logits = self.model.logits(text, (tokens.len() - 1) % PIECE)?;
        Ok(logits.epilogue(|logits| logits.argmax()).compute::<u32>()?.to_vec()?[0])
    }

    /// Shows up to `count` tokens that follow `prompt`, and says how fast that was.
    pub fn generate(&self, prompt: &[u32], count: usize, mut show: impl FnMut(u32) -> Result<()>) -> Result<String> {
        let (mut text, mut seconds, mut last) =
            (self.text(prompt.len().saturating_add(count))?, Vec::new(), prompt.to_vec());
        for _ in 0..count {
            let start = Instant::now();
            last = vec![self.next(&mut text, &last)?];
            seconds.push(start.elapsed().as_secs_f64());
            if self.config.ends.contains(&last[0]) {
                break;
            }
            show(last[0])?;
        }
        let Some((first, later)) = seconds.split_first_mut() else { return Ok("no token was asked for".into()) };
        let mut report = format!("prompt: {} tokens in {:.1} ms, with any compiling", prompt.len(), *first * 1e3);
        later.sort_by(f64::total_cmp);
        if let Some(median) = later.get(later.len() / 2) {
            let (mean, bytes) = (later.len() as f64 / later.iter().sum::<f64>(), self.model.bytes() as f64);
            write!(
                report,
                "\nthen {} tokens at {mean:.1} tokens/s; the median one at {:.1} tokens/s, ",
                later.len(),
                median.recip()
            )?;
            write!(report, "which reads {:.0} MB of weights at {:.0} GB/s", bytes / 1e6, bytes / median / 1e9)?;
        }
        Ok(report)
    }

    /// The perplexity of each token but the first of its piece, given those before it there.
    pub fn perplexity(&self, tokens: &[u32]) -> Result<f64> {
        let mut losses = Vec::new();
        for piece in tokens.chunks(PIECE.min(self.config.context)).filter(|piece| piece.len() > 1) {
            let (mut text, wanted) = (self.text(piece.len())?, self.device.upload(&piece[1..], [piece.len() - 1, 1])?);
            self.model.read(&mut text, &piece[..piece.len() - 1])?;
            let is_wanted = Expr::column_index().eq(&wanted);
            let loss = self
                .model
                .logits(&text, 0)?
                .epilogue(|logits| logits.logsumexp() - is_wanted.select(&logits, 0.0).sum(Each::Row));
            losses.extend(loss.compute::<f32>()?.to_vec()?.into_iter().map(f64::from));
        }
        ensure!(!losses.is_empty(), "the text has one token, but perplexity needs two");
        Ok((losses.iter().sum::<f64>() / losses.len() as f64).exp())
    }

    /// The logits after each of `tokens`.
    pub fn logits(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (mut text, mut logits) = (self.text(tokens.len())?, Vec::new());
        let (together, singles) = tokens.split_at(tokens.len().saturating_sub(SINGLES));
        for piece in together.chunks(PIECE).chain(singles.chunks(1)) {
            self.model.read(&mut text, piece)?;
            logits.extend(self.model.logits(&text, 0)?.compute::<f32>()?.to_vec()?);
        }
        Ok(logits)
    }
}

pub fn relative_error(found: &[f32], expected: &[f32]) -> f64 {
    let norm =
        |numbers: &mut dyn Iterator<Item = f32>| numbers.map(|number| f64::from(number).powi(2)).sum::<f64>().sqrt();
    norm(&mut found.iter().zip(expected).map(|(found, expected)| found - expected))
        / norm(&mut expected.iter().copied())
}
