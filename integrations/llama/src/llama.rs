//! The model, as nothing but products and their epilogues: nine calls for each layer.
//!
//! RMS normalisation is in two halves. The product that adds to the residual stream also stores that times the norm's
//! weights, and each row's factor; the products that read it multiply their rows by that factor.

use anygemm::{Device, Each, Element, Expr, Gemm, Layout, Matrix, Result};

use crate::config::Config;
use crate::source::{Name, Source, Weights};

/// Rows of attention weights start on a multiple of so many, as the fastest kernels need.
const ALIGNED: usize = 8;

struct Layer<T: Element> {
    /// The weights of the norms before attention and before the feed-forward network.
    norms: [Matrix<f32>; 2],
    /// Queries, keys and values, each as a batch of heads.
    projections: [Weights<T>; 3],
    output: Weights<T>,
    gate: Weights<T>,
    up: Weights<T>,
    down: Weights<T>,
}

pub struct Llama<T: Element> {
    config: Config,
    embeddings: Weights<T>,
    layers: Vec<Layer<T>>,
    norm: Matrix<f32>,
    /// None where the embeddings serve.
    head: Option<Weights<T>>,
}

impl<T: Element> Llama<T> {
    pub fn load(config: &Config, source: &Source<'_>) -> anyhow::Result<Self> {
        let Config { vocabulary, width, inner, heads, sharing, head, .. } = *config;
        let name = |gguf: &str, checkpoint: &str| -> Name { [format!("{gguf}.weight"), checkpoint.into()] };
        let layer = |index: usize| -> anyhow::Result<_> {
            let name =
                |gguf, checkpoint| name(&format!("blk.{index}.{gguf}"), &format!("model.layers.{index}.{checkpoint}"));
            let projection =
                |gguf, checkpoint, sharing| source.matrix(name(gguf, checkpoint), &[heads, sharing, head, width]);
            Ok(Layer {
                norms: [
                    source.vector(name("attn_norm", "input_layernorm"), width)?,
                    source.vector(name("ffn_norm", "post_attention_layernorm"), width)?,
                ],
                projections: [
                    projection("attn_q", "self_attn.q_proj", sharing)?,
                    projection("attn_k", "self_attn.k_proj", 1)?,
                    projection("attn_v", "self_attn.v_proj", 1)?,
                ],
                output: source.matrix(name("attn_output", "self_attn.o_proj"), &[width, heads * sharing * head])?,
                gate: source.matrix(name("ffn_gate", "mlp.gate_proj"), &[inner, width])?,
                up: source.matrix(name("ffn_up", "mlp.up_proj"), &[inner, width])?,
                down: source.matrix(name("ffn_down", "mlp.down_proj"), &[width, inner])?,
            })
        };
        let untied = Some(name("output", "lm_head")).filter(|name| source.has(name));
        Ok(Self {
            config: config.clone(),
            embeddings: source.matrix(name("token_embd", "model.embed_tokens"), &[vocabulary, width])?,
            layers: (0..config.layers).map(layer).collect::<anyhow::Result<_>>()?,
            norm: source.vector(name("output_norm", "model.norm"), width)?,
            head: untied.map(|name| source.matrix(name, &[vocabulary, width])).transpose()?,
        })
    }

    fn head(&self) -> &Weights<T> {
        self.head.as_ref().unwrap_or(&self.embeddings)
    }

    /// The bytes of the weights that every token reads.
    pub fn bytes(&self) -> usize {
        let layers =
            self.layers.iter().flat_map(|it| it.projections.iter().chain([&it.output, &it.gate, &it.up, &it.down]));
        layers.chain([self.head()]).map(Weights::bytes).sum()
    }

    /// Reads `tokens`, which follow those that `text` has.
    pub fn read(&self, text: &mut Text<T>, tokens: &[u32]) -> Result<()> {
        let device = text.turns[0].device().clone();
        if text.stream.residual.shape()[0] != tokens.len() {
            text.stream = Stream::new(&device, &self.config, tokens.len(), text.turns[0].shape()[0])?;
        }
        let tokens = device.upload(tokens, [tokens.len()])?;
        let mut norms = self.layers.iter().flat_map(|layer| &layer.norms).chain([&self.norm]);
        let mut norm = || norms.next().expect("each sum is followed by a norm");
        let Text { stream, caches, turns, length } = text;
        self.store(
            self.embeddings.rows(&tokens),
            norm(),
            [&mut stream.residual, &mut stream.factors],
            &mut stream.weighted,
        )?;
        for (layer, cache) in self.layers.iter().zip(caches) {
            self.attend(layer, stream, cache, turns, *length)?;
            let Stream { residual, weighted, factors, attended, gate, hidden, .. } = stream;
            self.store(layer.output.times(&*attended).accumulate(1), norm(), [residual, factors], weighted)?;
            layer.gate.times(&*weighted).epilogue(|acc| (acc * &*factors).silu()).run(&mut *gate)?;
            layer.up.times(&*weighted).epilogue(|acc| acc * &*factors * &*gate).run(&mut *hidden)?;
            self.store(layer.down.times(&*hidden).accumulate(1), norm(), [residual, factors], weighted)?;
        }
        *length += tokens.shape()[0];
        Ok(())
    }

    /// Makes `sum` the residual stream, and does the first half of the norm that follows.
    fn store<'a>(
        &self,
        sum: Gemm<'a>,
        norm: &'a Matrix<f32>,
        [residual, factors]: [&mut Matrix<f32>; 2],
        weighted: &mut Matrix<T>,
    ) -> Result<()> {
        let Config { width, epsilon, .. } = self.config;
        let factor = |x: &Expr<'a>| 1.0 / ((x * x).sum(Each::Row) / width as f32 + epsilon).sqrt();
        sum.epilogue(|x| [x.clone(), &x * norm, factor(&x)]).run((residual, weighted, factors))
    }

    /// Adds the stream's keys and values to a layer's `cache` after `past` others, and sets its `attended`.
    fn attend(
        &self,
        layer: &Layer<T>,
        stream: &mut Stream<T>,
        cache: &mut [Matrix<T>; 2],
        turns: &[Matrix<f32>; 2],
        past: usize,
    ) -> Result<()> {
        let (Config { heads, sharing, head, pairs, .. }, [keys, values]) = (&self.config, cache);
        let (Stream { weighted, factors, queries, shares, attended, .. }, [heads, sharing, head]) =
            (stream, [*heads, *sharing, *head]);
        let (rows, [cos, sin]) = (weighted.shape()[0], turns);
        let (new, all) = (past..past + rows, past + rows);
        let [cos, sin] = [cos.view().rows(new.clone())?, sin.view().rows(new.clone())?];
        let projected = |index: usize| layer.projections[index].times(&*weighted).epilogue(|acc| acc * &*factors);
        let by_head = Layout::new(&[heads, sharing, rows, head], &[sharing * head, head, heads * sharing * head, 1])?;
        projected(0).epilogue(|q| q.rope(cos, sin, *pairs)).run(queries.view_as_mut(by_head)?)?;
        projected(1).epilogue(|k| k.rope(cos, sin, *pairs)).run(keys.view_mut().rows(new.clone())?)?;
        projected(2).run(values.view_mut().rows(new)?)?;

        // The queries of a single token that share their keys are the rows of one matrix.
        let (by_head, [batch, rows]) =
            if rows == 1 { ([heads, 1, sharing, head].into(), [1, sharing]) } else { (by_head, [sharing, rows]) };
        let pitch = all.next_multiple_of(ALIGNED);
        let by_key = Layout::new(&[heads, batch, rows, all], &[batch * rows * pitch, rows * pitch, pitch, 1])?;
        let is_visible = Expr::column_index().le(Expr::row_index() + past as i32);
        Gemm::new(queries.view_as(by_head)?, keys.view().rows(..all)?.t())
            .epilogue(|acc| is_visible.select(acc / (head as f32).sqrt(), f32::NEG_INFINITY).softmax())
            .run(shares.view_as_mut(by_key)?)?;
        Gemm::new(shares.view_as(by_key)?, values.view().rows(..all)?).run(attended.view_as_mut(by_head)?)
    }

    /// The logits after each of the tokens that were read last, from the `first` on.
    pub fn logits<'a>(&'a self, text: &'a Text<T>, first: usize) -> Result<Gemm<'a>> {
        let factors = text.stream.factors.view().rows(first..)?;
        Ok(self.head().times(text.stream.weighted.view().rows(first..)?).epilogue(|acc| acc * factors))
    }
}

/// What the calls for some tokens pass to each other.
struct Stream<T: Element> {
    residual: Matrix<f32>,
    weighted: Matrix<T>,
    factors: Matrix<f32>,
    queries: Matrix<T>,
    /// The attention weights.
    shares: Matrix<T>,
    attended: Matrix<T>,
    gate: Matrix<f32>,
    hidden: Matrix<T>,
}

impl<T: Element> Stream<T> {
    fn new(device: &Device, config: &Config, rows: usize, context: usize) -> Result<Self> {
        let (&Config { width, inner, head, .. }, heads) = (config, config.heads * config.sharing);
        Ok(Self {
            residual: device.zeros([rows, width])?,
            weighted: device.zeros([rows, width])?,
            factors: device.zeros([rows, 1])?,
            queries: device.zeros([rows, heads * head])?,
            shares: device.zeros([heads * rows, context.next_multiple_of(ALIGNED)])?,
            attended: device.zeros([rows, heads * head])?,
            gate: device.zeros([rows, inner])?,
            hidden: device.zeros([rows, inner])?,
        })
    }
}

/// What the model has read of one text.
pub struct Text<T: Element> {
    length: usize,
    /// Each layer's keys and values, by head and position.
    caches: Vec<[Matrix<T>; 2]>,
    /// The cosine and the sine of each position and pair.
    turns: [Matrix<f32>; 2],
    stream: Stream<T>,
}

impl<T: Element> Text<T> {
    /// An empty text with room for `context` tokens.
    pub fn new(device: &Device, config: &Config, context: usize) -> Result<Self> {
        let table = |function: fn(f64) -> f64| {
            let angles = (0..context)
                .flat_map(|position| config.frequencies.iter().map(move |frequency| frequency * position as f64));
            device.upload(&Vec::from_iter(angles.map(|angle| function(angle) as f32)), [context, config.head / 2])
        };
        let cache = || device.zeros([config.heads, 1, context, config.head]);
        let caches = (0..config.layers).map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?;
        Ok(Self {
            length: 0,
            caches,
            turns: [table(f64::cos)?, table(f64::sin)?],
            stream: Stream::new(device, config, 1, context)?,
        })
    }
}
