//! From a reply's tokens to the text that its reader sees.

use crate::Result;
use crate::text::{DecodeStream, ToolCall, ToolCallParser};

pub(super) struct Output {
    stream: DecodeStream,
    stops: Vec<String>,
    /// Text that may be the start of a stop string.
    held: String,
    tools: Option<ToolCallParser>,
    pub is_stopped: bool,
}

impl Output {
    pub fn new(stream: DecodeStream, stops: Vec<String>, tools: Option<ToolCallParser>) -> Self {
        Self { stream, stops, held: String::new(), tools, is_stopped: false }
    }

    /// What can be shown now.
    pub fn push(&mut self, id: u32) -> Result<String> {
        let text = self.stream.push(id)?;
        Ok(self.release(&text, false))
    }

    /// What was held back, and the calls that the reply made.
    pub fn finish(&mut self) -> Result<(String, Vec<ToolCall>)> {
        let last = if self.is_stopped { String::new() } else { self.stream.flush()? };
        let text = self.release(&last, true);
        let (rest, calls) = self.tools.as_mut().map(ToolCallParser::finish).unwrap_or_default();
        Ok((text + &rest, calls))
    }

    fn release(&mut self, text: &str, is_last: bool) -> String {
        self.held.push_str(text);
        if let Some(at) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(at);
            self.is_stopped = true;
        }
        let may_stop =
            |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let doubtful = self.held.char_indices().map(|(at, _)| at).find(may_stop);
        let end = doubtful.filter(|_| !is_last && !self.is_stopped).unwrap_or(self.held.len());
        let text: String = self.held.drain(..end).collect();
        self.tools.as_mut().map_or(text.clone(), |tools| tools.push(&text))
    }
}
