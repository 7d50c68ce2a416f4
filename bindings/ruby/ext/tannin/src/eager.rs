//! Ops on tensors outside a block. Ruby records a method once for each signature, and the op that
//! it makes is kept here, so that the next such call is one native call.

mod methods;
mod signature;

use std::hash::BuildHasher;
use std::sync::Arc;

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{IntoValue, RArray, RClass, RModule, Ruby, TypedData, Value};
use once_cell::race::OnceBox;
use rustc_hash::FxBuildHasher;
use tannin::{Array, Bool, Cache, DType, EagerOp, Shared, SharedGuard};

use self::signature::{Signature, items};
use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::function::Workspace;
use crate::gvl_policy::GvlPolicy;
use crate::session::{Node, Session};
use crate::tensor::Tensor;
use crate::vm;

struct Entry {
    key: Box<[u64]>,
    bytes: usize,
    op: Shared<EagerOp>,
    policy: GvlPolicy,
    /// Whether the method gives an Array of results.
    gives_array: bool,
    /// By result: a bit for each operand that its gradient would flow to.
    parents: Vec<u64>,
}

/// Only a thread that has the GVL comes here, and it calls no Ruby meanwhile.
fn cache() -> Option<SharedGuard<'static, Cache<Arc<Entry>>>> {
    static CACHE: OnceBox<Shared<Cache<Arc<Entry>>>> = OnceBox::new();
    CACHE.get_or_init(|| Box::new(Shared::new(Cache::new(None)))).try_lock().ok()?
}

impl Entry {
    /// The result, or nothing if another thread is using the op.
    fn call(
        &self,
        ruby: &Ruby,
        operands: &[&Array],
        workspace: &Workspace,
    ) -> Result<Option<Value>> {
        let Ok(Some(mut op)) = self.op.try_lock() else { return Ok(None) };
        let (op, unread) = (&mut *op, operands.iter().copied().map(Array::unread_bytes).sum());
        let work = self.policy.work().saturating_add(vm::copying(unread));
        let result = vm::run(ruby, work, || {
            let start = self.policy.start();
            op.call(operands, &workspace.core).inspect(|_| self.policy.finish(start))
        });
        if op.uses_workspace() {
            workspace.recount(ruby);
        }
        let mut results = result?.into_iter().map(|result| to_ruby(ruby, result, op.is_view()));
        match self.gives_array {
            true => {
                let all = ruby.ary_new();
                results.try_for_each(|result| -> Result<()> { Ok(all.push(result?)?) })?;
                Ok(Some(all.as_value()))
            }
            false => results.next().transpose(),
        }
    }

    /// Tells each result which of the `tensors` it came from.
    fn inherit(&self, ruby: &Ruby, result: Value, tensors: &[Value]) -> Result<()> {
        let results =
            RArray::from_value(result).unwrap_or_else(|| ruby.ary_new_from_values(&[result]));
        for (result, bits) in results.into_iter().zip(&self.parents) {
            let parents = tensors.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1);
            let parents = ruby.ary_from_iter(parents.map(|(_, &tensor)| tensor));
            if result.is_kind_of(Tensor::class(ruby)) {
                result.funcall::<_, _, Value>("inherit", (parents,))?;
            }
        }
        Ok(())
    }
}

fn to_ruby(ruby: &Ruby, result: Array, is_view: bool) -> Result<Value> {
    Ok(match (result.dtype(), result.shape().is_empty()) {
        // Ruby's own, which `if` understands.
        (DType::Bool, true) => bool::from(result.to_vec::<Bool>()?[0]).into_value_with(ruby),
        _ if is_view => Tensor::view(result).into_value_with(ruby),
        _ => Tensor::new(ruby, result).into_value_with(ruby),
    })
}

/// The result of a method that has been recorded for this signature, or else nil.
fn replay(
    ruby: &Ruby,
    name: Value,
    receiver: Value,
    arguments: impl ExactSizeIterator<Item = Value>,
    workspace: &Workspace,
) -> Result<Option<Value>> {
    let mut signature = Signature::default();
    if !signature.read(ruby, name, receiver, arguments)? {
        return Ok(None);
    }
    let (key, hash) = (&signature.key[..], FxBuildHasher.hash_one(&signature.key[..]));
    let found = cache().and_then(|mut cache| cache.get(hash, |own| *own.key == *key).cloned());
    let Some(entry) = found else { return Ok(None) };
    let result = entry.call(ruby, &signature.operands, workspace)?;
    if let Some(result) = result.filter(|_| signature.has_lineage) {
        entry.inherit(ruby, result, &signature.tensors)?;
    }
    Ok(result)
}

fn replay_listed(
    ruby: &Ruby,
    name: Value,
    receiver: Value,
    arguments: RArray,
    workspace: &Workspace,
) -> Result<Option<Value>> {
    replay(ruby, name, receiver, items(ruby, arguments), workspace)
}

/// A tensor's node in a recording, and its array.
#[magnus::wrap(class = "Tannin::Native::Operand", free_immediately, wb_protected)]
struct Operand(tannin::Tensor, Array);

fn operand(ruby: &Ruby, this: &Session, tensor: &Tensor) -> Result<Operand> {
    let array = tensor.array.clone();
    Ok(Operand(this.0.quick(ruby, |s| EagerOp::operand(s, array.layout()))?, array))
}

/// Turns a recording into an op, which leaves its session empty, and calls that. `result` is a node
/// or an Array of them, `parents` has the tensors behind each, and `captured` pairs of a tensor and its
/// operand. The op is kept if those are just the tensors in the call: a method's name, receiver and
/// arguments.
fn evaluate(
    ruby: &Ruby,
    this: &Session,
    result: Value,
    captured: RArray,
    parents: RArray,
    (name, receiver, arguments): (Value, Value, RArray),
    workspace: &Workspace,
) -> Result<Option<Value>> {
    let mut signature = Signature::default();
    let has_signature = signature.read(ruby, name, receiver, items(ruby, arguments))?;
    let place =
        |tensor: Value| signature.tensors.iter().position(|own| own.as_raw() == tensor.as_raw());
    let mut operands = Vec::new();
    for pair in captured {
        let (tensor, Operand(node, array)) = <(Value, &Operand)>::try_convert(pair)?;
        operands.push((place(tensor), *node, array.clone()));
    }
    operands.sort_by_key(|operand| operand.0);
    let recorded = operands.iter().map(|(place, _, array)| (*place, array.layout()));
    let given = signature.operands.iter().enumerate().map(|(at, own)| (Some(at), own.layout()));
    let is_kept = has_signature && recorded.eq(given);

    let (nodes, operands): (Vec<_>, Vec<_>) =
        operands.into_iter().map(|own| (own.1, own.2)).unzip();
    let gives_array = RArray::from_value(result).is_some();
    let results = match gives_array {
        true => Vec::read("results", result)?,
        false => vec![tannin::Tensor::read("result", result)?],
    };
    let op = this.0.quick(ruby, |s| {
        EagerOp::new(std::mem::replace(s, tannin::Session::new()?), &nodes, &results)
    })?;
    let bits = |own: RArray| own.into_iter().filter_map(place).fold(0, |bits, at| bits | 1 << at);
    let parents = parents.into_iter().filter_map(RArray::from_value).map(bits).collect();
    let (key, bytes, policy) = (signature.key[..].into(), op.bytes(), GvlPolicy::new(op.work));
    let entry = Arc::new(Entry { key, bytes, op: Shared::new(op), policy, gives_array, parents });
    let result = entry.call(ruby, &Vec::from_iter(&operands), workspace)?;
    if let Some(mut cache) = cache().filter(|_| is_kept) {
        // One that another thread was using has been made again.
        cache.retain(|own| own.key != entry.key);
        cache.insert(FxBuildHasher.hash_one(&entry.key[..]), entry, |own| own.bytes);
    }
    Ok(result)
}

fn node(operand: &Operand) -> Node {
    Node(operand.0)
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("define_ops", function!(methods::define_all, 4))?;
    native.define_singleton_method("replay", function!(replay_listed, 4))?;
    define_class::<Operand>(ruby, native, "Operand")?.define_method("node", method!(node, 0))?;
    let session: RClass = native.const_get("Session")?;
    session.define_method("operand", method!(operand, 1))?;
    session.define_method("evaluate", method!(evaluate, 5))
}
