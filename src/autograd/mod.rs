//! Reverse-mode differentiation: appends the gradients of a node to its graph, as ordinary nodes.
//!
//! A rule may rely on how many axes its operands have, but never on their lengths, so gradients
//! follow a resize. Lengths may only choose between ways that are both right.

mod attention;
mod conv;
mod elementwise;
mod flow;
mod indexing;
mod linalg;
mod loss;
mod norm;
mod order;
mod reduce;
mod shape;
mod writer;

use flow::Flow;
pub use order::check_order;
use writer::Writer;

use crate::error::{Error, Result, ensure, error};
use crate::graph::{Fit, Graph, NodeId, Op, Source};
use crate::tensor::DType;

pub struct Request<'a> {
    pub result: NodeId,
    /// The gradient of the result. Without one, the result is a single value.
    pub grad_output: Option<NodeId>,
    pub wanted: &'a [NodeId],
    /// Whether the gradients read what another plan has stored, instead of computing it.
    pub stored: bool,
    /// Whether it is no error that the result does not depend on some of those wanted.
    pub allows_unused: bool,
    /// Whether an input or a weight stands for itself even after a write that has a gradient.
    pub detaches_leaves: bool,
}

/// The gradient of each node that is wanted, unless the result does not depend on it. After an
/// error, the caller takes back the nodes that were added.
pub fn gradients(graph: &mut Graph, request: &Request) -> Result<Vec<Option<NodeId>>> {
    let Request { result, grad_output, wanted, .. } = *request;
    check(graph, request)?;
    let flow = Flow::new(graph, wanted, request.detaches_leaves)?;
    let mut w = Writer::new(graph, &flow, request)?;

    let grad_output = match grad_output {
        Some(grad_output) => w.fit(Fit::Same, grad_output, result)?,
        None => w.filled(1.0, result)?,
    };
    w.pass(result, |w| w.as_f32(grad_output))?;
    flow.check_unwritten(w.graph, result, result)?;
    for id in (0..=result).rev() {
        let Some(gradient) = w.serve(id)? else { continue };
        let source = w.graph[id].source.clone();
        let mut operands = w.graph[id].op_and_operands().1.iter();
        operands.try_for_each(|&operand| flow.check_unwritten(w.graph, id, operand))?;
        if source.depends_on().iter().any(|&operand| w.wants(operand)) {
            let passed = match source {
                Source::Computed(op, x) => through(&mut w, op, &x, id, gradient),
                Source::View(view, x) => shape::view(&mut w, &view, &x, gradient),
                Source::Stored(_) if !wanted.contains(&id) => Err(no_gradient()),
                Source::Stored(_) | Source::Input | Source::Weight => Ok(()),
            };
            passed.map_err(|error| error.within(w.graph[id].label()))?;
        }
    }

    let found: Vec<_> = wanted.iter().map(|&id| w.gradient(id)).collect();
    if let Some(unused) = found.iter().position(Option::is_none) {
        ensure!(
            request.allows_unused && found.iter().any(Option::is_some),
            Argument,
            "{} does not depend on {}, or only through integers or a detach; leave that one out",
            w.graph[result].label(),
            w.graph[wanted[unused]].label()
        );
    }
    w.finish(&found).map(|()| found)
}

fn check(graph: &Graph, request: &Request) -> Result<()> {
    ensure!(!request.wanted.is_empty(), Argument, "no gradient is asked for; give a tensor");
    for &id in request.wanted.iter().chain(&request.grad_output).chain([&request.result]) {
        let (label, dtype) = (graph[id].label(), graph[id].ty()?.dtype);
        ensure!(
            matches!(dtype, DType::F32 | DType::F16 | DType::BF16),
            DType,
            "{label} holds {dtype}, which has no gradient; cast it to float32 first"
        );
    }
    let (label, shape) = (graph[request.result].label(), graph[request.result].ty()?.shape);
    ensure!(
        request.grad_output.is_some() || shape.elements() == 1,
        Shape,
        "{label} {shape} is not a single value; take its sum or its mean, or give its gradient"
    );
    Ok(())
}

/// Passes `dy`, the gradient of `y`, back to those of its operands `x` that want theirs.
fn through(w: &mut Writer, op: Op, x: &[NodeId], y: NodeId, dy: NodeId) -> Result<()> {
    match op {
        Op::Unary(op) => elementwise::unary(w, op, x[0], y, dy),
        Op::Binary(op) => elementwise::binary(w, op, [x[0], x[1]], y, dy),
        Op::Divmod { remainder } => elementwise::divmod(w, remainder, [x[0], x[1]], dy),
        Op::Where => elementwise::select(w, x[0], [x[1], x[2]], dy),
        Op::Dropout(_) => w.pass(x[0], |w| w.op(op, [dy, x[1]])),
        Op::MatMul { transposed } => linalg::matmul(w, transposed, x[0], x[1], dy),
        Op::Reduce { op, axes, keep } => reduce::reduce(w, op, (axes, keep), x[0], y, dy),
        Op::RoutedLinear => linalg::routed_linear(w, x, dy),
        Op::Scan { product, axis, reverse } => {
            reduce::scan(w, product, (axis, reverse), x[0], y, dy)
        }
        Op::SumSquares => reduce::sum_squares(w, x[0], dy),
        Op::Softmax { scale, log } => norm::softmax(w, (scale.get(), log), x, y, dy),
        Op::Norm(settings) => norm::norm(w, settings, x, dy),
        Op::CausalMask(_) => attention::causal_mask(w, op, x[0], dy),
        Op::Rope(settings) => attention::rope(w, settings, x, dy),
        Op::Attention(settings) => attention::attention(w, settings, x, dy),
        Op::GetRows => w.pass_onto(x[0], Op::IndexAdd, [x[1], dy]),
        Op::TakeAlong => w.pass_onto(x[0], Op::ScatterAlong, [x[1], dy]),
        Op::PutAlong => indexing::put_along(w, x, dy),
        Op::ScatterAlong => {
            w.pass(x[0], |_| Ok(dy))?;
            w.pass(x[2], |w| w.op(Op::TakeAlong, [dy, x[1]]))
        }
        Op::IndexAdd => indexing::index_add(w, x, dy),
        Op::Concat(axis) => shape::concat(w, axis, x, dy),
        Op::Cast(dtype) => shape::cast(w, dtype, x[0], dy),
        Op::Im2col(kernel, sliding) => w.pass_onto(x[0], Op::Col2im(kernel, sliding), [dy]),
        Op::Col2im(kernel, sliding) => {
            w.pass(x[0], |_| Ok(dy))?;
            w.pass(x[1], |w| w.op(Op::Im2col(kernel, sliding), [dy]))
        }
        Op::Conv { spatial, sliding, groups } => conv::conv(w, (spatial, sliding, groups), x, dy),
        Op::Pool(op, kernel, sliding) => {
            w.pass(x[0], |w| w.op(Op::PoolBackward(op, kernel, sliding), [x[0], dy]))
        }
        Op::CrossEntropy(ignored) => loss::cross_entropy(w, ignored, x[0], x[1], dy),

        // These read no float operand, or have no float result, so no gradient comes this way.
        Op::Constant(_)
        | Op::Check(_)
        | Op::TopK(_)
        | Op::Argsort { .. }
        | Op::Random(_)
        | Op::RandInt(_)
        | Op::Advance => Ok(()),
        Op::CopyInto
        | Op::SetRows
        | Op::Sgd { .. }
        | Op::AdamW
        | Op::Adam
        | Op::RmsProp { .. }
        | Op::CrossEntropyBackward(_)
        | Op::NormBackward(_)
        | Op::AttentionBackward { .. }
        | Op::PoolBackward(..)
        | Op::SliceAdd { .. }
        | Op::RoutedLinearBackward => Err(no_gradient()),
    }
}

fn no_gradient() -> Error {
    error!(Argument, "this has no gradient; do without it, or detach its result to pass none")
}
