//! Graphs that are called on tensors: what `Tannin.compile` and the ops on tensors stand on.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, Float, RArray, RClass, RModule, Ruby, TypedData, Value};
use tannin::Array;

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::{Result, guard};
use crate::gvl_policy::GvlPolicy;
use crate::number::fit;
use crate::session::{Node, Plan, Session, work};
use crate::tensor::Tensor;
use crate::vm::{self, Footprint};

#[magnus::wrap(class = "Tannin::Native::Function", free_immediately, wb_protected)]
struct Function {
    core: tannin::Function,
    policy: GvlPolicy,
}

#[derive(Default, TypedData)]
#[magnus(class = "Tannin::Native::Workspace", free_immediately, size, wb_protected)]
pub struct Workspace {
    pub core: tannin::Workspace,
    footprint: Footprint,
}

impl DataTypeFunctions for Workspace {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

impl Workspace {
    pub fn recount(&self, ruby: &Ruby) {
        self.footprint.set(ruby, self.core.bytes());
    }

    fn clear(ruby: &Ruby, this: &Self) -> Result<()> {
        let cleared = vm::run(ruby, vm::copying(this.size()), || {
            this.core.clear();
            Ok(())
        });
        this.recount(ruby);
        cleared
    }
}

fn bind(ruby: &Ruby, this: &Session, tensor: &Tensor, writable: bool) -> Result<Node> {
    this.0.quick(ruby, |s| s.bind(&tensor.array, writable)).map(Node)
}

fn function(ruby: &Ruby, this: &Session, inputs: Value, outputs: Value) -> Result<Function> {
    let (inputs, outputs) = (Vec::read("inputs", inputs)?, Vec::read("outputs", outputs)?);
    this.0.quick(ruby, |s| {
        let core = s.function(&inputs, &outputs)?;
        Ok(Function { policy: GvlPolicy::new(work(s, Some(core.plan()))?), core })
    })
}

/// A Tensor's array, or a Float as one with no axes.
fn array(value: Value) -> Result<Array> {
    match Float::from_value(value) {
        Some(float) => Ok(Array::from_slice(&[], &[fit::<f32>(float.to_f64())?])?),
        None => Ok(<&Tensor>::try_convert(value)?.array.clone()),
    }
}

fn call(
    ruby: &Ruby,
    this: &Session,
    function: &Function,
    arguments: RArray,
    workspace: &Workspace,
) -> Result<RArray> {
    let argument = |at| array(arguments.entry(at as isize)?);
    let arguments: Vec<_> = guard(|| (0..arguments.len()).map(argument).collect())?;
    let results = this.0.run(ruby, function.policy.work(), |s| {
        let start = function.policy.start();
        s.call(&function.core, &arguments, &workspace.core)
            .inspect(|_| function.policy.finish(start))
    });
    workspace.recount(ruby);
    Ok(ruby.ary_from_iter(results?.into_iter().map(|result| Tensor::new(ruby, result))))
}

/// Needs no lock, so it answers while the session is busy.
fn footprint(this: &Session) -> usize {
    this.0.footprint.bytes()
}

fn plan(function: &Function) -> Plan {
    Plan(function.core.plan())
}

fn overhead(function: &Function) -> usize {
    function.core.overhead()
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<Function>(ruby, native, "Function")?;
    class.define_method("plan", method!(plan, 0))?;
    class.define_method("overhead", method!(overhead, 0))?;

    let workspace = define_class::<Workspace>(ruby, native, "Workspace")?;
    workspace.define_singleton_method("new", function!(Workspace::default, 0))?;
    workspace.define_method("footprint", method!(Workspace::size, 0))?;
    workspace.define_method("clear", method!(Workspace::clear, 0))?;

    let session: RClass = native.const_get("Session")?;
    session.define_method("bind", method!(bind, 2))?;
    session.define_method("function", method!(function, 2))?;
    session.define_method("call", method!(call, 3))?;
    session.define_method("footprint", method!(footprint, 0))
}
