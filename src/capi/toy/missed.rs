//! Writes that did not happen. toy ignores their status, and would go on to read results of the old
//! values. A refused call changes no tensor and stops no compute, so it is toy's reads that fail.

use std::hash::{DefaultHasher, Hasher};

use rustc_hash::FxHashSet;

use super::graphs::live;
use super::values::PIECE;
use crate::capi::table::Open;
use crate::capi::tnn_tensor;
use crate::error::{Error, Result, ensure, error};
use crate::fallible;
use crate::session::{Session, Tensor};

#[derive(Default)]
pub struct Missed {
    /// The tensors that have been written since the last compute, and so are not stale.
    fresh: FxHashSet<Tensor>,
    stale: Vec<Stale>,
    /// NULL was added to a graph, in place of what is as a rule a write to a cache or a weight.
    lacks_root: bool,
}

/// A tensor that still has the values which a failed call was meant to replace.
struct Stale {
    tensor: Tensor,
    /// A hash of those values, which shows whether any other call has replaced them since.
    old: u64,
    reason: Error,
}

impl Missed {
    pub fn follow_compute(&mut self) {
        self.fresh.clear();
    }

    pub fn follow_reset(&mut self, session: &Session) {
        self.fresh.clear();
        self.stale.retain(|stale| session.is_live(stale.tensor));
        self.lacks_root = false;
    }

    pub fn note_root(&mut self, t: *mut tnn_tensor) {
        self.lacks_root |= t.is_null();
    }
}

/// Runs a call that writes `t`, and remembers how it went.
pub fn write(
    open: &mut Open,
    t: *mut tnn_tensor,
    write: impl FnOnce(&mut Open, Tensor) -> Result<()>,
) -> Result<()> {
    let tensor = open.tensor(t)?;
    open.toy.missed.fresh.try_reserve(1).map_err(fallible::exhausted)?;
    let outcome = write(open, tensor);
    let (s, Missed { fresh, stale, .. }) = (&mut *open.session, &mut open.toy.missed);
    stale.retain(|stale| stale.tensor != tensor);
    match &outcome {
        Ok(()) => _ = fresh.insert(tensor),
        // A tensor that has no values yet fails by itself, and a read-only one misses nothing.
        Err(reason) => {
            if !fresh.contains(&tensor)
                && let Ok(old) = hash(s, tensor)
                && s.set_bytes(tensor, 0, &[]).is_ok()
            {
                fallible::push(stale, Stale { tensor, old, reason: reason.clone() })?;
            }
        }
    }
    outcome
}

/// Resolves the handle of a tensor that is to be read, unless it results from a missed write.
pub fn readable(open: &mut Open, t: *mut tnn_tensor) -> Result<Tensor> {
    let tensor = live(open, t)?;
    let (s, Missed { stale, lacks_root, .. }) = (&mut *open.session, &mut open.toy.missed);
    if stale.is_empty() && !*lacks_root {
        return Ok(tensor);
    }
    let mut operands = s.needed_by(&[tensor])?;
    operands.retain(|&operand| operand != tensor);
    ensure!(
        operands.is_empty() || !*lacks_root,
        State,
        "a NULL root was added to a graph; call tnn_reset_for_rebuild, and build it again"
    );
    while let Some(position) = stale.iter().position(|stale| operands.contains(&stale.tensor)) {
        let Stale { tensor, old, reason } = &stale[position];
        if hash(s, *tensor).is_ok_and(|now| now == *old) {
            return Err(error!(State, "a write to an operand failed; write it again: {reason}"));
        }
        stale.swap_remove(position);
    }
    Ok(tensor)
}

fn hash(s: &mut Session, t: Tensor) -> Result<u64> {
    let (size, mut hasher, mut buffer) = (s.type_of(t)?.bytes(), DefaultHasher::new(), [0; PIECE]);
    for offset in (0..size).step_by(PIECE) {
        let piece = &mut buffer[..PIECE.min(size - offset)];
        s.get_bytes(t, offset, piece)?;
        hasher.write(piece);
    }
    Ok(hasher.finish())
}
