//! Running an encoder over any number of sequences, in packed batches.

use std::path::PathBuf;

use crate::models::activation::Activation;
use crate::models::encoders::{Batch, Encoder, Head};
use crate::models::pretrained::Pretrained;
use crate::models::runner::Runner;
use crate::models::scope::Scope;
use crate::models::sentence_transformers::SentenceTransformers;
use crate::models::{LoadOptions, calibration};
use crate::text::config::refusal;
use crate::text::{EncodeOptions, Encoding, Tokenizer};
use crate::{Array, Bytes, DType, Error, ErrorKind, Result};

/// The tokens in a batch, unless one sequence has more. Products are at full speed by then, and the
/// activations still fit the caches.
const BATCH_TOKENS: usize = 512;
/// A GPU needs more to fill it, and to outlast the planning of each new shape.
const DEVICE_BATCH_TOKENS: usize = 4096;

pub(super) struct Inference {
    pub tokenizer: Tokenizer,
    /// The most tokens in a sequence.
    pub max_length: usize,
    pub labels: Vec<String>,
    /// The values in a row of the result.
    pub outputs: usize,
    pub bytes: usize,
    pub work: u64,
    path: PathBuf,
    batch_tokens: usize,
    row_per_token: bool,
    with_types: bool,
    runner: Runner,
}

/// Refuses a model whose head is not the one that a task needs.
pub(super) fn check_head(encoder: &Encoder, wanted: Head) -> Result<()> {
    let its_task = match encoder.head {
        head if head == wanted => return Ok(()),
        Head::None => "embedding, or for fine-tuning, since it has no head",
        Head::Sequence if encoder.labels.len() == 1 => "reranking",
        Head::Sequence => "text-classification",
        Head::Token => "ner",
        Head::Span => "question-answering",
    };
    Err(encoder.config.refusal(format_args!(
        "this is a model for {its_task}; choose that task, or another model"
    )))
}

impl Inference {
    /// `finish` is applied to the encoder's result.
    pub fn new(
        from: Pretrained,
        encoder: Encoder,
        options: &LoadOptions,
        finish: Activation,
    ) -> Result<Self> {
        let (path, tokenizer) = (from.path.clone(), Tokenizer::from_pretrained(&from.path)?);
        let calibrates = options.quantize == Some(DType::Q8_0) && !from.tensors.has_quantized();
        let loading = options.clone().quantize(options.quantize.filter(|_| !calibrates));
        let (mut weights, work) = encoder.load(from, &loading, false, None)?;
        let max_length = encoder.max_tokens()?.min(tokenizer.max_length().unwrap_or(usize::MAX));
        if calibrates {
            let cut = EncodeOptions { max_length: Some(max_length), ..Default::default() };
            let texts = calibration::TEXTS.iter().map(|text| tokenizer.tokenize(text, None, &cut));
            let mut texts = texts.collect::<Result<Vec<_>>>()?;
            texts.retain(|text| !text.ids.is_empty());
            calibration::quantize(&encoder, &mut weights, &texts)?;
        }
        let weights = weights.constant()?;
        let this = Self {
            max_length,
            labels: encoder.labels.clone(),
            outputs: encoder.outputs()?,
            bytes: weights.bytes(),
            work,
            path,
            batch_tokens: if options.is_on_host()? { BATCH_TOKENS } else { DEVICE_BATCH_TOKENS },
            row_per_token: encoder.head != Head::Sequence,
            with_types: tokenizer.uses_type_ids() && encoder.config.or("type_vocab_size", 2)? > 1,
            tokenizer,
            runner: Runner::new(&options.device, move |graph| {
                let batch = Batch::packed(graph);
                let result = finish(&encoder.forward(&Scope::new(&weights, None), &batch)?);
                graph.function(&batch.inputs(), &[&result])
            }),
        };
        // The first run prepacks the weights, so forked workers share them, and faults show now.
        this.run([this.tokenize("a", None)], |_, _| Ok(()))?;
        Ok(this)
    }

    /// As sentence-transformers would prepare text for it.
    pub fn follow(&mut self, settings: &SentenceTransformers, max_tokens: usize) -> Result<()> {
        self.max_length = settings.max_length.map_or(self.max_length, |own| own.min(max_tokens));
        if settings.lowercase {
            self.tokenizer = self.tokenizer.lowercasing()?;
        }
        Ok(())
    }

    /// A text or a pair, cut to the model's length.
    pub fn tokenize(&self, text: &str, pair: Option<&str>) -> Result<Encoding> {
        let options = EncodeOptions { max_length: Some(self.max_length), ..Default::default() };
        self.tokenizer.tokenize(text, pair, &options)
    }

    /// Gives `each` every sequence in order, with its rows of the result.
    pub fn run(
        &self,
        sequences: impl IntoIterator<Item = Result<Encoding>>,
        mut each: impl FnMut(&Encoding, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut tokens) = (Vec::new(), 0);
        for sequence in sequences {
            let sequence = sequence?;
            if sequence.ids.is_empty() {
                return Err(Error::new(
                    ErrorKind::Argument,
                    "a text has no tokens; leave out empty ones",
                ));
            } else if tokens + sequence.ids.len() > self.batch_tokens {
                self.run_batch(&std::mem::take(&mut batch), &mut each)?;
                tokens = 0;
            }
            tokens += sequence.ids.len();
            batch.push(sequence);
        }
        self.run_batch(&batch, &mut each)
    }

    /// The bytes of a result, unless it shows that the model is damaged.
    pub fn finite(&self, result: &Array) -> Result<Bytes> {
        let bytes = result.bytes()?;
        let values: &[f32] = bytemuck::cast_slice(&bytes);
        match values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            true => Ok(bytes),
            false => Err(refusal(
                &self.path,
                "it gives NaN, so its weights are damaged; download it again",
            )),
        }
    }

    fn run_batch(
        &self,
        batch: &[Encoding],
        each: &mut impl FnMut(&Encoding, &[f32]) -> Result<()>,
    ) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let result = self.finite(&self.runner.call(&Batch::pack(batch, self.with_types)?)?)?;
        let mut rows: &[f32] = bytemuck::cast_slice(&result);
        batch.iter().try_for_each(|sequence| {
            let count = if self.row_per_token { sequence.ids.len() } else { 1 };
            each(sequence, rows.split_off(..count * self.outputs).expect("a row for each"))
        })
    }
}
