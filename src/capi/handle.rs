//! Handles: pointer-sized numbers that are never dereferenced.
//!
//! From the top bit down: the kind, the slot of the session, buffer or array in its table, and a
//! serial. A slot's serials only ever grow, through all the sessions and graphs that it holds, so a
//! handle that has died never names anything again.

use super::errors::null_handle;
use super::{
    TNN_NONE, tnn_array, tnn_buffer, tnn_checkpoint, tnn_file, tnn_generator, tnn_optimizer,
    tnn_plan, tnn_session, tnn_tensor,
};
use crate::error::{Error, Result, ensure, error};

const SLOT_BITS: u32 = 20;
const SERIAL_BITS: u32 = 40;
pub(super) const SLOTS: usize = 1 << SLOT_BITS;
pub(super) const SERIALS: u64 = 1 << SERIAL_BITS;

pub trait Kind: Sized {
    /// Never 0, so that no real address passes for a handle.
    const TAG: u64;
    const NAME: &str;
    const ARTICLE: &str = "a";
    /// What holds the slot: this, or what it is part of.
    const OWNER: &str = "session";

    fn freed() -> Error {
        error!(Handle, "this {} handle is stale: the {} was freed", Self::NAME, Self::OWNER)
    }
}

impl Kind for tnn_session {
    const TAG: u64 = 1;
    const NAME: &str = "session";
}

impl Kind for tnn_tensor {
    const TAG: u64 = 2;
    const NAME: &str = "tensor";
}

impl Kind for tnn_plan {
    const TAG: u64 = 3;
    const NAME: &str = "plan";
}

impl Kind for tnn_buffer {
    const TAG: u64 = 4;
    const NAME: &str = "buffer";
    const OWNER: &str = "buffer";
}

impl Kind for tnn_array {
    const TAG: u64 = 5;
    const NAME: &str = "array";
    const OWNER: &str = "array";
    const ARTICLE: &str = "an";
}

impl Kind for tnn_file {
    const TAG: u64 = 6;
    const NAME: &str = "file";
    const OWNER: &str = "file";
}

impl Kind for tnn_optimizer {
    const TAG: u64 = 7;
    const NAME: &str = "optimizer";
    const OWNER: &str = "optimizer";
    const ARTICLE: &str = "an";
}

impl Kind for tnn_generator {
    const TAG: u64 = 8;
    const NAME: &str = "generator";
    const OWNER: &str = "generator";
}

impl Kind for tnn_checkpoint {
    const TAG: u64 = 9;
    const NAME: &str = "checkpoint";
    const OWNER: &str = "checkpoint";
}

#[cfg(feature = "models")]
impl Kind for super::tnn_tokenizer {
    const TAG: u64 = 10;
    const NAME: &str = "tokenizer";
    const OWNER: &str = "tokenizer";
}

#[cfg(feature = "models")]
impl Kind for super::tnn_pipeline {
    const TAG: u64 = 11;
    const NAME: &str = "pipeline";
    const OWNER: &str = "pipeline";
}

#[cfg(feature = "models")]
impl Kind for super::tnn_llm {
    const TAG: u64 = 12;
    const NAME: &str = "language model";
    const OWNER: &str = "language model";
}

#[cfg(feature = "models")]
impl Kind for super::tnn_reply {
    const TAG: u64 = 13;
    const NAME: &str = "reply";
    const OWNER: &str = "reply";
}

/// The slot that a handle would name, if it is one.
pub fn slot_of<K: Kind>(pointer: *mut K) -> usize {
    (pointer.addr() >> SERIAL_BITS) % SLOTS
}

#[derive(Clone, Copy)]
pub struct Handle {
    pub slot: usize,
    pub serial: u64,
}

impl Handle {
    pub fn decode<K: Kind>(pointer: *mut K) -> Result<Self> {
        if pointer.is_null() {
            return Err(null_handle());
        }
        ensure!(
            pointer.addr() != TNN_NONE.addr(),
            Handle,
            "this {} is not optional; give a handle, not TNN_NONE or TNN_DEFAULT_PLAN",
            K::NAME
        );
        let bits = pointer.addr() as u64;
        ensure!(
            bits >> (SLOT_BITS + SERIAL_BITS) == K::TAG,
            Handle,
            "{pointer:p} is not the handle of {} {}; check the order of the arguments",
            K::ARTICLE,
            K::NAME
        );
        Ok(Self { slot: slot_of(pointer), serial: bits % SERIALS })
    }

    /// The C handle of the tensor or plan with this serial, in the session of this handle.
    pub fn part<K: Kind>(self, serial: u64) -> Result<*mut K> {
        Self { serial: self.serial + serial, ..self }.encode()
    }

    pub fn encode<K: Kind>(self) -> Result<*mut K> {
        ensure!(
            self.serial < SERIALS,
            Memory,
            "this session has used up its handles; open a new one"
        );
        let bits = (K::TAG << SLOT_BITS | self.slot as u64) << SERIAL_BITS | self.serial;
        Ok(std::ptr::without_provenance_mut(bits as usize))
    }
}
