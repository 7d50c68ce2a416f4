//! Pretrained models, from text to result.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::errors::{or_code, or_null, status};
use super::slots::Slots;
use super::{array, pointer, tnn_array, tnn_pipeline};
use crate::error::{Result, ensure, error};
use crate::models::{LoadOptions, Pipeline, Ranked};
use crate::tensor::DType;

/// A document or a label, by its index, and its score.
#[repr(C)]
pub struct tnn_ranked {
    /// Among the documents that were given, or the pipeline's labels.
    pub index: usize,
    /// Higher is better.
    pub score: f32,
}

/// Some whole words of a text.
#[repr(C)]
pub struct tnn_span {
    /// Their first byte.
    pub start: usize,
    /// The byte after their last.
    pub end: usize,
    /// For an entity, its index among the pipeline's labels.
    pub label: usize,
    /// A probability.
    pub score: f32,
}

static PIPELINES: Slots<Arc<Pipeline>> = Slots::new();

/// A clone, so that threads use one handle side by side.
fn import(p: *mut tnn_pipeline) -> Result<Arc<Pipeline>> {
    PIPELINES.with(p, |pipeline, _| Ok(pipeline.clone()))
}

/// # Safety
/// `backend` must be a C string, or NULL.
pub(super) unsafe fn options(backend: *const c_char, dtype: c_int) -> Result<LoadOptions> {
    let quantize = Some(DType::from_code(dtype)?).filter(|&dtype| dtype != DType::F32);
    // SAFETY: the caller's promise.
    let backend = unsafe { pointer::optional_text("backend", backend) }?.unwrap_or("CPU");
    Ok(LoadOptions::default().device(backend).quantize(quantize))
}

fn store(all: impl IntoIterator<Item = Ranked>, to: &mut [tnn_ranked]) {
    for (Ranked { index, score }, to) in all.into_iter().zip(to) {
        *to = tnn_ranked { index, score };
    }
}

/// Loads the folder or the GGUF file at `path` for a `task`: "embedding", "reranking",
/// "text-classification", "ner" or "question-answering". `backend` may be NULL, for the CPU. `dtype`
/// is TNN_F32 for the model's own numbers, or TNN_Q8_0 or TNN_Q4_0 to quantize its layers. The
/// caller frees it with tnn_pipeline_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_pipeline_open(
    task: *const c_char,
    path: *const c_char,
    backend: *const c_char,
    dtype: c_int,
) -> *mut tnn_pipeline {
    or_null(|| {
        // SAFETY: the caller passes C strings.
        let (task, path, options) = unsafe {
            (pointer::text("task", task)?, pointer::path(path)?, options(backend, dtype)?)
        };
        let pipeline = Pipeline::from_pretrained(&task, path, &options)?;
        PIPELINES.insert(|| Ok(Arc::new(pipeline)))
    })
}

/// Frees a pipeline. Calls that are using it finish. NULL is ignored, and a second call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_pipeline_free(p: *mut tnn_pipeline) {
    PIPELINES.free(p);
}

/// The number of a classifier's labels or of the kinds of entity, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_pipeline_label_count(p: *mut tnn_pipeline) -> i64 {
    or_code(|| Ok(import(p)?.labels().len() as i64))
}

/// Gives, as text, the name of the label at `index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_pipeline_label(
    p: *mut tnn_pipeline,
    index: usize,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let pipeline = import(p)?;
        let (label, count) = (pipeline.labels().get(index), pipeline.labels().len());
        let label = label
            .ok_or_else(|| error!(Argument, "there is no label {index}; the model has {count}"))?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(label, text, capacity) }
    })
}

/// The vectors of `count` texts, as a new TNN_F32 array [count, dimensions] that the caller frees.
/// `prompt` goes before each text, and may be NULL for the model's default one. A text is cut at
/// the model's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_embed(
    p: *mut tnn_pipeline,
    texts: *const *const c_char,
    count: usize,
    prompt: *const c_char,
) -> *mut tnn_array {
    or_null(|| {
        let pipeline = import(p)?;
        // SAFETY: the caller passes C strings.
        let (texts, prompt) = unsafe {
            (pointer::texts("texts", texts, count)?, pointer::optional_text("prompt", prompt)?)
        };
        array::export(pipeline.embedder()?.embed(&texts, prompt)?)
    })
}

/// Scores `count` documents against a query, and stores all of them in `ranked`, best first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_rerank(
    p: *mut tnn_pipeline,
    query: *const c_char,
    documents: *const *const c_char,
    count: usize,
    ranked: *mut tnn_ranked,
) -> c_int {
    status(|| {
        let pipeline = import(p)?;
        // SAFETY: the caller passes C strings, and has room for `count` results.
        let (query, documents, ranked) = unsafe {
            (
                pointer::exact_text("query", query)?,
                pointer::texts("documents", documents, count)?,
                pointer::slice_mut("ranked", ranked, count)?,
            )
        };
        pipeline.reranker()?.rank(query, &documents).map(|all| store(all, ranked))
    })
}

/// Stores in `ranked`, which is [count, top_k], the best labels of each text, best first. `pairs` is
/// NULL, or has a second text for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_classify(
    p: *mut tnn_pipeline,
    texts: *const *const c_char,
    pairs: *const *const c_char,
    count: usize,
    top_k: usize,
    ranked: *mut tnn_ranked,
) -> c_int {
    status(|| {
        let pipeline = import(p)?;
        let (classifier, paired) =
            (pipeline.classifier()?, if pairs.is_null() { 0 } else { count });
        let most = classifier.labels().len();
        ensure!(top_k <= most, Argument, "top_k is {top_k}, and the model has {most} labels");
        // SAFETY: the caller passes C strings, and has room for the results.
        let (texts, pairs, ranked) = unsafe {
            (
                pointer::texts("texts", texts, count)?,
                pointer::texts("pairs", pairs, paired)?,
                pointer::slice_mut("ranked", ranked, count.saturating_mul(top_k))?,
            )
        };
        let each = texts.iter().enumerate().map(|(at, &text)| (text, pairs.get(at).copied()));
        classifier.classify(each, top_k).map(|all| store(all.into_iter().flatten(), ranked))
    })
}

/// Finds the entities in a text of any length, and stores the first `capacity` of them. Returns how
/// many there are, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_entities(
    p: *mut tnn_pipeline,
    text: *const c_char,
    entities: *mut tnn_span,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let pipeline = import(p)?;
        // SAFETY: the caller passes a C string.
        let all =
            pipeline.recognizer()?.recognize(unsafe { pointer::exact_text("text", text) }?)?;
        // SAFETY: the caller has room for `capacity`, which is at least this many.
        let room = unsafe { pointer::slice_mut("entities", entities, capacity.min(all.len())) }?;
        for (own, to) in all.iter().zip(room) {
            *to = tnn_span {
                start: own.span.start,
                end: own.span.end,
                label: own.group,
                score: own.score,
            };
        }
        Ok(all.len() as i64)
    })
}

/// Stores in `answer` the words of a context, of any length, that best answer a question.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_answer(
    p: *mut tnn_pipeline,
    question: *const c_char,
    context: *const c_char,
    answer: *mut tnn_span,
) -> c_int {
    status(|| {
        let pipeline = import(p)?;
        // SAFETY: the caller passes C strings, and has room for the answer.
        let (question, context, to) = unsafe {
            (
                pointer::exact_text("question", question)?,
                pointer::exact_text("context", context)?,
                pointer::slice_mut("answer", answer, 1)?,
            )
        };
        let found = pipeline.answerer()?.answer(question, context)?;
        to[0] =
            tnn_span { start: found.span.start, end: found.span.end, label: 0, score: found.score };
        Ok(())
    })
}
