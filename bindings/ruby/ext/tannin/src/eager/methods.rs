//! A tensor's ops as native methods, so that a replay runs no Ruby code.
#![allow(unsafe_code)]

use magnus::prelude::*;
use magnus::rb_sys::FromRawValue;
use magnus::typed_data::Obj;
use magnus::value::Opaque;
use magnus::{RHash, RModule, Ruby, Value};
use once_cell::race::OnceBox;

use super::replay;
use crate::error::{Result, guard};
use crate::function::Workspace;

/// The workspace of eager ops, and a Hash that is empty unless some thread is tracing.
static SHARED: OnceBox<(Opaque<Obj<Workspace>>, Opaque<RHash>)> = OnceBox::new();

/// Gives `module` a method for each of the `names`. A call that it cannot replay goes to the
/// receiver's `dispatch`.
pub fn define_all(
    ruby: &Ruby,
    module: RModule,
    names: Vec<String>,
    workspace: Obj<Workspace>,
    open_traces: RHash,
) -> Result<()> {
    ruby.gc_register_mark_object(workspace);
    ruby.gc_register_mark_object(open_traces);
    SHARED.get_or_init(|| Box::new((workspace.into(), open_traces.into())));
    for name in names {
        module.define_method(ruby.intern(&name), magnus::method!(call, -1))?;
    }
    Ok(())
}

fn call(ruby: &Ruby, receiver: Value, arguments: &[Value]) -> Result<Value> {
    guard(|| {
        let &(workspace, open_traces) = SHARED.get().expect("it is set before any method");
        // SAFETY: this is a method's frame, and a method's name is a Symbol that is never freed.
        let name = unsafe { Value::from_raw(rb_sys::rb_id2sym(rb_sys::rb_frame_this_func())) };
        if ruby.get_inner(open_traces).is_empty() {
            let (given, workspace) = (arguments.iter().copied(), ruby.get_inner(workspace));
            if let Some(result) = replay(ruby, name, receiver, given, &workspace)? {
                return Ok(result);
            }
        }
        Ok(receiver.funcall("dispatch", (name, ruby.ary_new_from_values(arguments)))?)
    })
}
