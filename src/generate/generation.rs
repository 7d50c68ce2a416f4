//! A reply, while it is being written and once it is whole.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::scheduler::Scheduler;
use crate::Result;
use crate::text::ToolCall;

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or it met a stop string.
    Stop,
    /// It reached its most tokens, or filled the context.
    Length,
    /// The model ended it, and has called tools.
    ToolCalls,
}

/// A whole reply.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// Without the prompt, any stop string and any calls of tools.
    pub text: String,
    /// The tokens that were generated, but for an end token.
    pub ids: Vec<u32>,
    /// The tokens of the prompt.
    pub prompt_ids: Vec<u32>,
    /// How many of those were in the cache already.
    pub cached_tokens: usize,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// In the order in which the model made them.
    pub tool_calls: Vec<ToolCall>,
}

impl Reply {
    /// An object with the names of the fields.
    pub fn to_json(&self) -> Value {
        let calls = self
            .tool_calls
            .iter()
            .map(|call| json!({ "name": call.name, "arguments": call.arguments }));
        let reason = match self.finish_reason {
            FinishReason::Stop => "stop",
            FinishReason::Length => "length",
            FinishReason::ToolCalls => "tool_calls",
        };
        json!({
            "text": self.text,
            "ids": self.ids,
            "prompt_ids": self.prompt_ids,
            "cached_tokens": self.cached_tokens,
            "finish_reason": reason,
            "tool_calls": Vec::from_iter(calls),
        })
    }
}

/// Where a step leaves what it has made for a request.
#[derive(Default)]
pub(super) struct Mailbox(Mutex<Mail>);

#[derive(Default)]
pub(super) struct Mail {
    /// What the reader has not yet taken.
    pub text: String,
    pub outcome: Option<Result<Reply>>,
    pub is_cancelled: bool,
}

impl Mailbox {
    pub fn open(&self) -> MutexGuard<'_, Mail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request. Dropping it ends it and frees its cache, and the others go on. A call that an
/// [`Interrupt`](crate::Interrupt) has stopped loses nothing, and can be made again.
pub struct Generation {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Generation {
    /// The next whole characters of the reply, or `None` once it has ended.
    pub fn next_text(&mut self) -> Result<Option<String>> {
        self.wait(|mail| !mail.text.is_empty())?;
        let mut mail = self.mailbox.open();
        match &mail.outcome {
            Some(outcome) if mail.text.is_empty() => {
                outcome.as_ref().map(|_| None).map_err(Clone::clone)
            }
            _ => Ok(Some(std::mem::take(&mut mail.text))),
        }
    }

    /// The whole reply, once it has ended.
    pub fn reply(&mut self) -> Result<Reply> {
        self.wait(|_| false)?;
        self.mailbox.open().outcome.clone().expect("it has ended")
    }

    fn wait(&self, suffices: impl Fn(&Mail) -> bool) -> Result<()> {
        self.scheduler.run_until(|| {
            let mail = self.mailbox.open();
            mail.outcome.is_some() || suffices(&mail)
        })
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.scheduler.is_of_this_process() {
            self.mailbox.open().is_cancelled = true;
            self.scheduler.tidy();
        }
    }
}
