//! Ops that run at once on arrays: a view, or a function whose plan is made ahead.

use std::sync::Arc;

use super::{Function, Session, Tensor, Workspace};
use crate::backend::memory::{Array, Memory, Packing};
use crate::error::{Result, ensure};
use crate::graph::{View, Window};
use crate::process::interrupt;
use crate::tensor::{Layout, TensorType};

/// Up to this many bytes, an op keeps its own arenas.
const LIGHT: usize = 4 << 10;

/// How many times larger than its fellow operands one must be, for its packing to pay.
const WEIGHT_RATIO: usize = 4;

/// A graph on the host, for operands of fixed layouts, which it reads where they lie.
pub struct EagerOp {
    layouts: Vec<Layout>,
    /// As [`Session::work`].
    pub work: u64,
    form: Form,
}

enum Form {
    /// Of the operand that is the window's base.
    View(Window),
    Computed(Box<Computed>),
}

struct Computed {
    session: Session,
    function: Function,
    /// By input of the function: the position of its operand, and the type of that one's span.
    inputs: Vec<(usize, TensorType)>,
    /// The operands that are a product's weights, and the form that it would like each in.
    packings: Vec<(usize, Arc<dyn Packing>)>,
    /// During a call, the memory of each input.
    snapshots: Vec<Arc<dyn Memory>>,
    is_light: bool,
}

impl EagerOp {
    /// A node that stands for an operand, which lies as `layout` says.
    pub fn operand(session: &mut Session, layout: &Layout) -> Result<Tensor> {
        let dtype = layout.dtype();
        if layout.is_dense() {
            return session.input(dtype, layout.shape());
        }
        let len = layout.span() / dtype.block_bytes() * dtype.block_len();
        session.input(dtype, &[len]).and_then(|span| session.view(span, View::Layout(*layout)))
    }

    /// The op from some [operands](Self::operand) in `session` to `results`.
    pub fn new(mut session: Session, operands: &[Tensor], results: &[Tensor]) -> Result<Self> {
        ensure!(session.buffer_type().is_host(), Argument, "an eager op runs on the host");
        session.infer_shapes();
        let (graph, roots) = (&session.graph, session.nodes(results)?);
        let windows = session.nodes(operands)?.into_iter().map(|id| graph.window(id));
        let windows = windows.collect::<Result<Vec<_>>>()?;
        let layouts = Vec::from_iter(windows.iter().map(|window| window.layout));
        let position = |node| windows.iter().position(|window| window.base == node);
        if let [root] = *roots
            && graph[root].op_and_operands().0.is_none()
            && let Some(base) = position(graph.base(root))
        {
            let form = Form::View(Window { base, ..graph.window(root)? });
            return Ok(Self { layouts, work: 0, form });
        }

        // An operand that only gives a shape may still be in its file, and stays there.
        let needed = graph.reach(&roots, |node| node.op_and_operands().1)?;
        let read = || windows.iter().enumerate().filter(|(_, window)| needed[window.base]);
        let inputs = read().map(|(at, window)| Ok((at, *graph[window.base].ty()?)));
        let inputs = inputs.collect::<Result<_>>()?;
        let handles = Vec::from_iter(read().map(|(_, window)| session.handle_of(window.base)));
        let function = session.function(&handles, results)?;

        let counts = Vec::from_iter(layouts.iter().map(|layout| layout.shape().elements()));
        let is_weight =
            |&at: &usize| (counts.iter().sum::<usize>() - counts[at]) <= counts[at] / WEIGHT_RATIO;
        let (work, is_light, packings) =
            session.with_route(function.plan().serial, |route, _, _, executable| {
                // Each step checks its own indices. To check them first only protects what is written.
                if executable.mutated.is_empty() {
                    executable.known_indices.clear();
                }
                let scratch = route.prepacks.iter().map(|prepack| prepack.scratch_otherwise);
                let sizes = [route.plan.tables().footprint.arenas[0], executable.scratch_bytes];
                let mut sizes =
                    route.writes.iter().map(|write| write.1).chain(scratch).chain(sizes);
                let is_light = sizes.all(|bytes| bytes <= LIGHT);
                let packings = route.prepacks.iter().filter(|_| !is_light).filter_map(|prepack| {
                    let at = position(route.owners[prepack.value]).filter(is_weight)?;
                    Some((at, Arc::clone(&prepack.packing)))
                });
                Ok((route.work, is_light, packings.collect()))
            })?;
        let computed =
            Computed { session, function, inputs, packings, snapshots: vec![], is_light };
        Ok(Self { layouts, work, form: Form::Computed(Box::new(computed)) })
    }

    /// About what it takes, with any arenas of its own.
    pub fn bytes(&self) -> usize {
        match &self.form {
            Form::View(_) => size_of::<Self>(),
            Form::Computed(computed) => computed.function.overhead() + 2 * LIGHT,
        }
    }

    /// Whether its result shares the memory of an operand, unless it is small.
    pub fn is_view(&self) -> bool {
        matches!(self.form, Form::View(_))
    }

    /// Whether a call may change what its workspace holds.
    pub fn uses_workspace(&self) -> bool {
        matches!(&self.form, Form::Computed(computed) if !computed.is_light)
    }

    /// The results for these operands, which are read at one moment. It never unpacks one.
    pub fn call(&mut self, operands: &[&Array], workspace: &Workspace) -> Result<Vec<Array>> {
        ensure!(
            operands.iter().copied().map(Array::layout).eq(&self.layouts),
            Argument,
            "this eager op was made for operands of other layouts"
        );
        let op = match &mut self.form {
            Form::View(window) => {
                return Ok(vec![operands[window.base].view(window.start(), window.layout)?]);
            }
            Form::Computed(computed) => &mut **computed,
        };
        op.packings.iter().try_for_each(|(at, packing)| operands[*at].prepack(packing))?;
        op.snapshot(operands).inspect_err(|_| op.snapshots.clear())?;
        let arguments = op.inputs.iter().zip(op.snapshots.drain(..));
        let arguments = arguments.map(|((at, ty), memory)| Ok((ty, memory, operands[*at].start)));
        op.session.call_on(&op.function, arguments, (!op.is_light).then_some(workspace))
    }
}

impl Computed {
    /// Takes the operands' memory in place of locks, again if one was written meanwhile.
    fn snapshot(&mut self, operands: &[&Array]) -> Result<()> {
        let writes = || operands.iter().copied().map(Array::version).fold(0, u64::wrapping_add);
        loop {
            let before = writes();
            self.snapshots.clear();
            for &(at, _) in &self.inputs {
                self.snapshots.push(operands[at].host_memory()?);
            }
            if operands.len() < 2 || writes() == before {
                return Ok(());
            }
            interrupt::check()?;
        }
    }
}

impl std::fmt::Debug for EagerOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("EagerOp").field(&self.layouts).finish()
    }
}
