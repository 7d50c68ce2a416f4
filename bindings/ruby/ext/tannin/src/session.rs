//! The session behind `Tannin::Session`, and its handles.

use magnus::prelude::*;
use magnus::{
    DataTypeFunctions, RArray, RHash, RModule, RString, Ruby, Symbol, TypedData, Value, typed_data,
};

use crate::buffer::{self, Buffer};
use crate::entry::{define_class, function, method};
use crate::error::{Result, guard};
use crate::locked::Locked;
use crate::tensor::Tensor;
use crate::{convert, inspect, ops, vm};

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Session", free_immediately, size, wb_protected)]
pub struct Session(pub Locked<tannin::Session>);

#[derive(PartialEq, Eq, Hash)]
#[magnus::wrap(class = "Tannin::Native::Node", free_immediately, wb_protected)]
pub struct Node(pub tannin::Tensor);

#[magnus::wrap(class = "Tannin::Native::Plan", free_immediately, wb_protected)]
pub struct Plan(pub tannin::PlanId);

impl DataTypeFunctions for Session {
    fn size(&self) -> usize {
        self.0.footprint.bytes()
    }
}

/// What a run of `plan`, or of the default plan, amounts to on the session's back end.
pub fn work(session: &mut tannin::Session, plan: Option<tannin::PlanId>) -> tannin::Result<u64> {
    session.work(plan).map(|work| vm::work_on(session.backend_name(), work))
}

/// Defines methods that hand their handles straight to the core's method of the same name.
macro_rules! pass_through {
    ($($name:ident($($handle:ident: $type:ty),*) -> $result:ty $(as $wrap:expr)?;)*) => {
        $(fn $name(ruby: &Ruby, this: &Self, $($handle: &$type),*) -> Result<$result> {
            this.0.quick(ruby, |session| session.$name($($handle.0),*))$(.map($wrap))?
        })*
    };
}

impl Session {
    fn new(ruby: &Ruby, device: Value) -> Result<Self> {
        let device = convert::text(device)?;
        let session = tannin::catch_panic(|| tannin::Session::open(&device))?;
        Ok(Self(Locked::new(ruby, session, tannin::Session::stats)))
    }

    pass_through! {
        set_output(node: Node) -> ();
        shape(node: Node) -> Vec<usize> as |shape| shape.to_vec();
        free_plan(plan: Plan) -> ();
    }

    /// For a call that may copy all of `node`.
    fn transfer<R: Send>(
        &self,
        ruby: &Ruby,
        node: &Node,
        call: impl FnMut(&mut tannin::Session) -> tannin::Result<R> + Send,
    ) -> Result<R> {
        let bytes = |shape: tannin::Shape| shape.elements() * size_of::<f32>();
        self.0.measured(ruby, |s| s.shape(node.0).map(bytes).map(vm::copying), call)
    }

    fn realize(ruby: &Ruby, this: &Self, root: &Node) -> Result<()> {
        this.0.run(ruby, vm::MIDDLING, |s| s.realize(root.0))
    }

    fn compute(ruby: &Ruby, this: &Self) -> Result<()> {
        this.0.measured(ruby, |s| work(s, None), tannin::Session::compute)
    }

    fn run(ruby: &Ruby, this: &Self, plan: &Plan) -> Result<()> {
        this.0.measured(ruby, |s| work(s, Some(plan.0)), |s| s.run(plan.0))
    }

    fn leaf(ruby: &Ruby, this: &Self, weight: bool, shape: Value, dtype: Value) -> Result<Node> {
        let (shape, dtype) = (convert::shape(shape)?, convert::dtype(dtype)?);
        let declare = if weight { tannin::Session::weight } else { tannin::Session::input };
        this.0.quick(ruby, |s| declare(s, dtype, &shape)).map(Node)
    }

    fn apply(ruby: &Ruby, this: &Self, name: Symbol, arguments: RArray) -> Result<ops::Nodes> {
        let op = guard(|| ops::read(&name.name()?, arguments))?;
        this.0.quick(ruby, op)
    }

    fn set_name(ruby: &Ruby, this: &Self, node: &Node, name: Value) -> Result<()> {
        let name = convert::text(name)?;
        this.0.quick(ruby, |s| s.set_name(node.0, &name))
    }

    fn dtype(ruby: &Ruby, this: &Self, node: &Node) -> Result<Symbol> {
        Ok(ruby.to_symbol(this.0.quick(ruby, |s| s.dtype(node.0))?.name()))
    }

    fn resize(ruby: &Ruby, this: &Self, node: &Node, shape: Value) -> Result<()> {
        let shape = convert::shape(shape)?;
        this.0.quick(ruby, |s| s.resize(node.0, &shape))
    }

    fn plan(ruby: &Ruby, this: &Self, roots: RArray) -> Result<Plan> {
        let roots = roots.into_iter().map(|root| Ok(<&Node>::try_convert(root)?.0));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        this.0.run(ruby, vm::MIDDLING, |s| s.plan(&roots)).map(Plan)
    }

    fn assign(ruby: &Ruby, this: &Self, node: &Node, value: &Tensor) -> Result<()> {
        this.transfer(ruby, node, |s| s.assign(node.0, &value.array))
    }

    fn value(ruby: &Ruby, this: &Self, node: &Node) -> Result<Tensor> {
        Ok(Tensor::new(ruby, this.transfer(ruby, node, |s| s.value(node.0))?))
    }

    fn set(ruby: &Ruby, this: &Self, node: &Node, data: Value, offset: Value) -> Result<()> {
        let offset = convert::count("offset", offset)?;
        let data = convert::copied_bytes(data)?;
        this.0.run(ruby, vm::copying(data.len()), |s| s.set_bytes(node.0, offset, &data))
    }

    fn get(ruby: &Ruby, this: &Self, node: &Node, offset: Value, size: Value) -> Result<RString> {
        let (offset, size) = (convert::count("offset", offset)?, convert::count("size", size)?);
        let mut data = convert::zeroed(size)?;
        this.0.run(ruby, vm::copying(size), |s| s.get_bytes(node.0, offset, &mut data))?;
        convert::string_meanwhile(ruby, &data)
    }

    fn buffer_type(ruby: &Ruby, this: &Self) -> Result<Symbol> {
        Ok(ruby.to_symbol(this.0.quick(ruby, |s| Ok(s.buffer_type().name()))?))
    }

    fn allocate_weights(ruby: &Ruby, this: &Self, kind: Option<Value>) -> Result<Buffer> {
        let kind = kind.map(buffer::buffer_type).transpose()?;
        let buffer = this.0.run(ruby, vm::MIDDLING, |s| s.allocate_weights(kind.as_ref()))?;
        Ok(Buffer::allocated(ruby, buffer))
    }

    fn place(ruby: &Ruby, this: &Self, node: &Node, buffer: Value, offset: Value) -> Result<()> {
        let (buffer, offset) = (Buffer::inside(buffer)?, convert::count("offset", offset)?);
        this.0.run(ruby, vm::MIDDLING, |s| s.place(node.0, &buffer, offset))
    }

    fn placement(ruby: &Ruby, this: &Self, node: &Node) -> Result<Option<(Buffer, usize)>> {
        let placement = this.0.quick(ruby, |s| s.placement(node.0))?;
        Ok(placement.map(|(buffer, offset)| (Buffer::counted_elsewhere(buffer), offset)))
    }

    fn set_plan_capacity(ruby: &Ruby, this: &Self, plans: Value) -> Result<()> {
        let plans = convert::count("plan_capacity", plans)?;
        this.0.quick(ruby, |s| s.set_plan_capacity(plans))
    }

    fn reset(ruby: &Ruby, this: &Self) -> Result<()> {
        this.0.quick(ruby, |s| {
            s.reset();
            Ok(())
        })
    }

    fn device(ruby: &Ruby, this: &Self) -> Result<String> {
        this.0.quick(ruby, |s| Ok(s.backend_name().into()))
    }

    fn stats(ruby: &Ruby, this: &Self) -> Result<RHash> {
        this.0.stats(ruby)
    }

    fn free(ruby: &Ruby, this: &Self) -> Result<()> {
        this.0.free(ruby)
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let node = define_class::<Node>(ruby, native, "Node")?;
    node.define_method("eql?", method!(<Node as typed_data::IsEql>::is_eql, 1))?;
    node.define_method("hash", method!(<Node as typed_data::Hash>::hash, 0))?;
    define_class::<Plan>(ruby, native, "Plan")?;
    let class = define_class::<Session>(ruby, native, "Session")?;
    class.define_singleton_method("new", function!(Session::new, 1))?;

    macro_rules! methods {
        ($($name:ident / $arity:tt),*) => {
            $(class.define_method(stringify!($name), method!(Session::$name, $arity))?;)*
        };
    }
    methods! {
        leaf/3, apply/2,
        set_output/1, set_name/2, shape/1, dtype/1, resize/2,
        realize/1, compute/0, plan/1, run/1, free_plan/1,
        assign/2, value/1, set/3, get/3,
        buffer_type/0, allocate_weights/1, place/3, placement/1,
        set_plan_capacity/1, reset/0, device/0, stats/0, free/0
    }
    inspect::define(class)
}
