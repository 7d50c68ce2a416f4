//! Chat and text generation, for any number of users of one model.
//!
//! ```no_run
//! use tannin::generate::{GenerateOptions, Llm, LlmOptions};
//!
//! let llm = Llm::from_pretrained("smollm2.gguf", &LlmOptions::default())?;
//! let messages = serde_json::json!([{ "role": "user", "content": "Name three rivers." }]);
//! let mut generation = llm.chat(&messages, &GenerateOptions::default())?;
//! while let Some(text) = generation.next_text()? {
//!     print!("{text}");
//! }
//! # Ok::<(), tannin::Error>(())
//! ```
//!
//! No thread runs in the background. Whichever caller is waiting for text runs the next step, for
//! all requests at once.

mod cache;
mod engine;
mod fine_tune;
mod generation;
mod llm;
mod options;
mod output;
mod pages;
mod request;
mod sampler;
mod scheduler;

pub use fine_tune::{Lora, LoraOptions};
pub use generation::{FinishReason, Generation, Reply};
pub use llm::{Llm, LlmOptions};
pub use options::GenerateOptions;
pub use scheduler::LlmStats;

use crate::{Error, ErrorKind, Reservation, Result};

/// Messages for [`Llm::chat`] from their JSON, or an error if there is no memory for them.
pub fn messages_from_json(json: &str) -> Result<serde_json::Value> {
    let _memory = Reservation::new(crate::text::bytes_to_parse(json), "to read the messages")?;
    serde_json::from_str(json)
        .map_err(|reason| invalid(format!("the messages are no JSON: {reason}")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Argument, message)
}
