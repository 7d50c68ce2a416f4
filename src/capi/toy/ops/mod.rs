//! The ops, by family. Those that `tannin.h` has under the same name and arguments are not here.

// The header lists the calls in this order.
mod math;

mod shape;

mod attention;

mod rope;

mod conv;

mod back;

pub use shape::RecentViews;

use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::{tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::{Session, Tensor};

/// Guards a call that adds nodes, and resolves its operands.
fn op<const N: usize>(
    s: *mut tnn_session,
    operands: [*mut tnn_tensor; N],
    add: impl FnOnce(&mut Session, [Tensor; N]) -> Result<Tensor>,
) -> *mut tnn_tensor {
    build(s, |open| {
        let mut tensors = [open.tensor(operands[0])?; N];
        for (tensor, &operand) in tensors.iter_mut().zip(&operands).skip(1) {
            *tensor = open.tensor(operand)?;
        }
        add(open.session, tensors)
    })
}

/// An operand that toy leaves out by passing NULL.
fn optional(open: &Open, t: *mut tnn_tensor) -> Result<Option<Tensor>> {
    if t.is_null() { Ok(None) } else { open.optional(t) }
}
