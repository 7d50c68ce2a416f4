//! The core's tasks, behind `Tannin.pipeline`.

use std::ops::Range;
use std::sync::Arc;

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RArray, RModule, Ruby, TypedData, Value};
use tannin::models::{self, LoadOptions, Ranked};
use tannin::text::CharIndex;

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tokenizer::{array, read_each, read_text, run};
use crate::{convert, file, vm};

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Pipeline", free_immediately, size, wb_protected)]
struct Pipeline {
    core: Arc<models::Pipeline>,
    /// That of one byte of text, for [`vm::run`].
    work: u64,
    footprint: vm::Footprint,
}

impl DataTypeFunctions for Pipeline {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

/// The memory for a result in Ruby.
const BYTES_PER_RESULT: usize = 128;

pub fn options(device: Value, quantize: Value) -> Result<LoadOptions> {
    let options = LoadOptions::default().quantize(Option::read("quantize", quantize)?);
    Ok(options.device(convert::text(device)?))
}

fn pair(Ranked { index, score }: Ranked) -> (usize, f32) {
    (index, score)
}

/// Makes `spans` those by which Ruby indexes `text`.
fn locate<'a>(
    text: &str,
    in_bytes: bool,
    spans: impl IntoIterator<Item = &'a mut Range<usize>>,
) -> tannin::Result<()> {
    let index = CharIndex::new(text)?;
    spans.into_iter().filter(|_| !in_bytes).for_each(|span| *span = index.range(span.clone()));
    Ok(())
}

impl Pipeline {
    fn new(ruby: &Ruby, task: String, path: Value, device: Value, quantize: Value) -> Result<Self> {
        let (path, options) = (file::path(path)?, options(device, quantize)?);
        let core =
            vm::detachably(ruby, move || models::Pipeline::from_pretrained(&task, path, &options))?;
        let footprint = vm::Footprint::default();
        footprint.set(ruby, core.bytes());
        // As a rule a token has several bytes.
        let work = vm::work_on(&convert::text(device)?, (core.work() / 2).max(1 << 15));
        Ok(Self { core: Arc::new(core), work, footprint })
    }

    /// Makes a call that reads texts of these lengths.
    fn call<T: Send + 'static>(
        &self,
        ruby: &Ruby,
        lengths: impl IntoIterator<Item = usize>,
        call: impl Fn(&models::Pipeline) -> tannin::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (core, bytes) =
            (self.core.clone(), lengths.into_iter().map(|length| length as u64 + 4));
        run(ruby, self.work.saturating_mul(bytes.sum()), move || call(&core))
    }

    fn labels(&self) -> Vec<String> {
        self.core.labels().to_vec()
    }

    fn dimensions(&self) -> Result<usize> {
        Ok(self.core.embedder()?.dimensions())
    }

    fn prompt(&self, name: Value) -> Result<String> {
        Ok(self.core.embedder()?.prompt(&convert::text(name)?)?.into())
    }

    fn embed(ruby: &Ruby, this: &Self, texts: RArray, prompt: Option<Value>) -> Result<Tensor> {
        let (texts, prompt) =
            (read_each(ruby, texts, read_text)?, prompt.map(read_text).transpose()?);
        let added = prompt.as_ref().map_or(0, String::len);
        let bytes: usize = texts.iter().map(|text| text.len() + added + 4).sum();
        let vectors = this
            .call(ruby, [bytes], move |core| core.embedder()?.embed(&texts, prompt.as_deref()))?;
        Ok(Tensor::new(ruby, vectors))
    }

    fn count_tokens(ruby: &Ruby, this: &Self, texts: RArray) -> Result<usize> {
        let texts = read_each(ruby, texts, read_text)?;
        let bytes = texts.iter().map(String::len).sum();
        this.call(ruby, [bytes], move |core| core.embedder()?.count_tokens(&texts))
    }

    fn rank(ruby: &Ruby, this: &Self, query: Value, documents: RArray) -> Result<RArray> {
        let (query, documents) = (read_text(query)?, read_each(ruby, documents, read_text)?);
        let bytes = documents.iter().map(|document| query.len() + document.len() + 4).sum();
        let all =
            this.call(ruby, [bytes], move |core| core.reranker()?.rank(&query, &documents))?;
        array(ruby, all.into_iter().map(pair), BYTES_PER_RESULT)
    }

    /// `pairs` is empty, or has a second text for each.
    fn classify(
        ruby: &Ruby,
        this: &Self,
        texts: RArray,
        pairs: RArray,
        top_k: usize,
    ) -> Result<RArray> {
        let (texts, pairs) =
            (read_each(ruby, texts, read_text)?, read_each(ruby, pairs, read_text)?);
        let bytes = texts.iter().chain(&pairs).map(|text| text.len() + 4).sum();
        let all = this.call(ruby, [bytes], move |core| {
            let each = texts
                .iter()
                .enumerate()
                .map(|(at, text)| (text.as_str(), pairs.get(at).map(String::as_str)));
            core.classifier()?.classify(each, top_k)
        })?;
        let each = BYTES_PER_RESULT * (1 + all.first().map_or(0, Vec::len));
        array(ruby, all.into_iter().map(|own| Vec::from_iter(own.into_iter().map(pair))), each)
    }

    fn recognize(ruby: &Ruby, this: &Self, text: Value, in_bytes: bool) -> Result<RArray> {
        let text = read_text(text)?;
        let all = this.call(ruby, [text.len()], move |core| {
            let mut all = core.recognizer()?.recognize(&text)?;
            locate(&text, in_bytes, all.iter_mut().map(|entity| &mut entity.span)).map(|()| all)
        })?;
        let rows = all.into_iter().map(|own| (own.group, own.score, own.span.start, own.span.end));
        array(ruby, rows, BYTES_PER_RESULT)
    }

    fn answer(
        ruby: &Ruby,
        this: &Self,
        question: Value,
        context: Value,
        in_bytes: bool,
    ) -> Result<(f32, usize, usize)> {
        let (question, context) = (read_text(question)?, read_text(context)?);
        let answer = this.call(ruby, [question.len(), context.len()], move |core| {
            let mut answer = core.answerer()?.answer(&question, &context)?;
            locate(&context, in_bytes, [&mut answer.span]).map(|()| answer)
        })?;
        Ok((answer.score, answer.span.start, answer.span.end))
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<Pipeline>(ruby, native, "Pipeline")?;
    class.define_singleton_method("new", function!(Pipeline::new, 4))?;
    class.define_method("labels", method!(Pipeline::labels, 0))?;
    class.define_method("dimensions", method!(Pipeline::dimensions, 0))?;
    class.define_method("prompt", method!(Pipeline::prompt, 1))?;
    class.define_method("embed", method!(Pipeline::embed, 2))?;
    class.define_method("count_tokens", method!(Pipeline::count_tokens, 1))?;
    class.define_method("rank", method!(Pipeline::rank, 2))?;
    class.define_method("classify", method!(Pipeline::classify, 3))?;
    class.define_method("recognize", method!(Pipeline::recognize, 2))?;
    class.define_method("answer", method!(Pipeline::answer, 3))
}
