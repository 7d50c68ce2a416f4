//! Buffers over the bytes of Ruby's Strings.
//!
//! The last user of a buffer may let go on any thread, without the GVL or during a collection, and
//! so cannot call Ruby. It only drops a token, which the collector looks at when it next marks.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use magnus::gc::Marker;
use magnus::prelude::*;
use magnus::typed_data::Obj;
use magnus::value::{Lazy, Opaque};
use magnus::{DataTypeFunctions, RModule, RString, Ruby, TypedData, Value};
use tannin::{Buffer, ErrorKind};

use crate::convert;
use crate::entry::define_class;
use crate::error::{Result, refuse};

/// Ruby may keep the bytes of a shorter String inside an object, which compaction moves.
const LEND_FROM: usize = 4096;

/// The Strings that buffers use. It has no write barrier, so every collection marks it.
#[derive(Default, TypedData)]
#[magnus(class = "Tannin::Native::BorrowedStrings", mark)]
struct BorrowedStrings(RefCell<Vec<(Opaque<RString>, Weak<()>)>>);

static BORROWED: Lazy<Obj<BorrowedStrings>> =
    Lazy::new(|ruby| ruby.obj_wrap(BorrowedStrings::default()));

impl DataTypeFunctions for BorrowedStrings {
    fn mark(&self, marker: &Marker) {
        let mut strings = self.0.borrow_mut();
        strings.retain(|(_, token)| token.strong_count() > 0);
        strings.iter().for_each(|&(string, _)| marker.mark(string));
    }
}

/// A read-only buffer over a frozen String.
pub fn frozen_string(ruby: &Ruby, value: Value) -> Result<Buffer> {
    let Some(string) = RString::from_value(value).filter(|string| string.is_frozen()) else {
        let message =
            "only a frozen String can be borrowed; freeze it, or copy it into a Buffer.new";
        return refuse(ErrorKind::Argument, message);
    };
    if string.len() < LEND_FROM {
        return Ok(Buffer::sharing(Arc::new(convert::copied_bytes(value)?)));
    }
    let (strings, token) = (ruby.get_inner(&BORROWED), Arc::new(()));
    // Even a frozen String can trade its bytes for others, as when it is interned. One that shares
    // them, and that no Ruby code ever sees, holds them where they are.
    let sharer = RString::new_shared(string);
    strings.0.borrow_mut().push((sharer.into(), Arc::downgrade(&token)));
    // SAFETY: the sharer is marked for as long as the token lives, and until it is collected Ruby
    // neither writes, moves nor frees the bytes that it shares.
    Ok(unsafe { Buffer::borrowed(NonNull::from(sharer.as_slice()), false, token) })
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    define_class::<BorrowedStrings>(ruby, native, "BorrowedStrings")
        .map(|_| Lazy::force(&BORROWED, ruby))
}
