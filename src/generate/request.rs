//! One request's progress.

use std::sync::Arc;

use super::generation::{FinishReason, Mailbox, Reply};
use super::output::Output;
use super::sampler::Sampler;
use crate::{PAGE_LEN, Result};

pub(super) struct Request {
    /// The prompt, and then the reply so far.
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    /// The most tokens that it can come to have.
    pub limit: usize,
    pub stop_ids: Vec<u32>,
    pub sampler: Sampler,
    pub output: Output,
    pub mailbox: Arc<Mailbox>,
    pub progress: Progress,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The tokens whose keys and values are in its pages.
    pub computed: usize,
    /// Those of them that another request had computed.
    pub reused: usize,
    pub pages: Vec<usize>,
    /// The pages that the budget has set aside for it.
    pub granted: usize,
    text: String,
}

impl Request {
    pub fn is_prefilling(&self) -> bool {
        self.progress.computed < self.prompt_len
    }

    /// The pages for the tokens that it has now.
    pub fn pages_needed(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_LEN)
    }

    /// The most pages that it can come to need. Its last token is never read.
    pub fn claim(&self) -> usize {
        (self.limit - 1).div_ceil(PAGE_LEN)
    }

    pub fn has_ended(&self) -> bool {
        let mail = self.mailbox.open();
        mail.is_cancelled || mail.outcome.is_some()
    }

    /// Takes the next token from its logits.
    pub fn advance(&mut self, logits: &[f32]) -> Result<()> {
        let id = self.sampler.sample(logits)?;
        if self.stop_ids.contains(&id) {
            return self.finish(FinishReason::Stop);
        }
        self.tokens.push(id);
        let text = self.output.push(id)?;
        self.send(&text);
        if self.output.is_stopped || self.sampler.is_finished() {
            self.finish(FinishReason::Stop)
        } else if self.tokens.len() == self.limit {
            self.finish(FinishReason::Length)
        } else {
            Ok(())
        }
    }

    fn send(&mut self, text: &str) {
        self.progress.text.push_str(text);
        self.mailbox.open().text.push_str(text);
    }

    fn finish(&mut self, reason: FinishReason) -> Result<()> {
        let (text, tool_calls) = self.output.finish()?;
        self.send(&text);
        let (prompt, ids) = self.tokens.split_at(self.prompt_len);
        let has_called = reason == FinishReason::Stop && !tool_calls.is_empty();
        self.mailbox.open().outcome = Some(Ok(Reply {
            text: std::mem::take(&mut self.progress.text),
            ids: ids.into(),
            prompt_ids: prompt.into(),
            cached_tokens: self.progress.reused,
            finish_reason: if has_called { FinishReason::ToolCalls } else { reason },
            tool_calls,
        }));
        Ok(())
    }
}
