//! What the rules write their nodes with.

use rustc_hash::FxHashMap;

use super::Request;
use super::flow::Flow;
use crate::error::Result;
use crate::fallible;
use crate::graph::{Axes, Axis, Binary, Fit, Graph, NodeId, Op, Operands, Source, Tape, View};
use crate::tensor::DType;

pub struct Writer<'a> {
    pub graph: &'a mut Graph,
    flow: &'a Flow,
    /// By node: the sum of what has been passed back to it so far.
    gradients: Vec<Option<NodeId>>,
    tape: Tape,
    serving: NodeId,
    /// If stored values are read: the node that reads each.
    stored: Option<FxHashMap<NodeId, NodeId>>,
}

impl<'a> Writer<'a> {
    pub fn new(graph: &'a mut Graph, flow: &'a Flow, request: &Request) -> Result<Self> {
        let Request { result, detaches_leaves, .. } = *request;
        let gradients = fallible::collect((0..graph.len()).map(|_| None))?;
        let (start, wanted) = (graph.len(), fallible::collect(request.wanted.iter().copied())?);
        let tape = Tape {
            result,
            wanted,
            detaches_leaves,
            start,
            serves: Vec::new(),
            stored: None,
            not_before: 0,
        };
        let stored = request.stored.then(FxHashMap::default);
        Ok(Self { graph, flow, gradients, tape, serving: result, stored })
    }

    /// The gradient of `id`, if it has one. The nodes that follow pass that on.
    pub fn serve(&mut self, id: NodeId) -> Result<Option<NodeId>> {
        while self.tape.nodes().end < self.graph.len() {
            fallible::push(&mut self.tape.serves, self.serving)?;
        }
        self.serving = id;
        Ok(self.gradients[id])
    }

    pub fn gradient(&self, id: NodeId) -> Option<NodeId> {
        self.gradients[id]
    }

    pub fn wants(&self, id: NodeId) -> bool {
        self.flow.active[id]
    }

    /// Adds what `gradient` makes to the gradient of `x`, if that is wanted.
    pub fn pass(
        &mut self,
        x: NodeId,
        gradient: impl FnOnce(&mut Self) -> Result<NodeId>,
    ) -> Result<()> {
        if self.wants(x) {
            let new = gradient(self)?;
            let sum =
                self.gradients[x].map_or(Ok(new), |old| self.binary(Binary::Add, old, new))?;
            self.gradients[x] = Some(sum);
        }
        Ok(())
    }

    /// As [`pass`](Self::pass), for an `x` that was broadcast.
    pub fn pass_summed(
        &mut self,
        x: NodeId,
        gradient: impl FnOnce(&mut Self) -> Result<NodeId>,
    ) -> Result<()> {
        self.pass(x, |w| gradient(w).and_then(|full| w.fit(Fit::Sum, full, x)))
    }

    /// As [`pass`](Self::pass), with an op that adds to its first operand.
    pub fn pass_onto<const N: usize>(
        &mut self,
        x: NodeId,
        op: Op,
        rest: [NodeId; N],
    ) -> Result<()> {
        if self.wants(x) {
            let base = self.gradients[x].map_or_else(|| self.filled(0.0, x), Ok)?;
            self.gradients[x] = Some(self.op(op, [base].into_iter().chain(rest))?);
        }
        Ok(())
    }

    /// Records the tape, and pins what the `found` gradients read.
    pub fn finish(mut self, found: &[Option<NodeId>]) -> Result<()> {
        self.serve(self.tape.result)?;
        let (graph, mut tape) = (self.graph, self.tape);
        let found: Vec<_> = found.iter().copied().flatten().collect();
        let needed = graph.reach(&found, |node| node.op_and_operands().1)?;
        let shaping = graph.reach(&found, |node| node.source.depends_on())?;
        fallible::make_room(&mut graph.tapes)?;

        if let Some(stored) = self.stored {
            let read = stored.into_values().filter(|&id| needed[id]).map(|id| graph.base(id));
            let saved: Vec<_> = read.map(|id| graph.owner(id)).collect();
            saved.iter().chain([&tape.result]).for_each(|&id| graph.pin(id));
            tape.stored = Some(saved);
        }
        (0..tape.start).filter(|&id| shaping[id]).for_each(|id| graph.keep_rank(id));
        for (id, &served) in tape.nodes().zip(&tape.serves) {
            if let Some(name) = graph[served].name().map(|name| format!("gradient of {name}")) {
                graph.set_name(id, &name);
            }
        }
        graph.tapes.push(tape);
        Ok(())
    }

    /// The node to read the value of `id` from.
    pub fn value(&mut self, id: NodeId) -> Result<NodeId> {
        let is_constant = matches!(self.graph[id].op_and_operands().0, Some(Op::Constant(_)));
        let Some(stored) = self.stored.as_mut().filter(|_| id < self.tape.start && !is_constant)
        else {
            return Ok(id);
        };
        if !stored.contains_key(&id) {
            stored.try_reserve(1).map_err(fallible::exhausted)?;
            stored.insert(id, self.graph.stored(id)?);
        }
        Ok(stored[&id])
    }

    pub fn op(&mut self, op: Op, operands: impl IntoIterator<Item = NodeId>) -> Result<NodeId> {
        let operands = operands.into_iter().map(|id| self.value(id));
        let operands = operands.collect::<Result<Operands<_>>>()?;
        self.graph.derive(Source::Computed(op, operands))
    }

    pub fn view(&mut self, view: View, x: NodeId) -> Result<NodeId> {
        self.value(x).and_then(|x| self.graph.derive(Source::view(view, [x])))
    }

    /// `x` is a gradient, or a node of this writer's.
    pub fn fit(&mut self, fit: Fit, x: NodeId, model: NodeId) -> Result<NodeId> {
        self.graph.derive(Source::view(View::Fit(fit), [x, model]))
    }

    pub fn rank(&self, x: NodeId) -> Result<usize> {
        Ok(self.graph[x].ty()?.shape.len())
    }

    pub fn as_f32(&mut self, x: NodeId) -> Result<NodeId> {
        match self.graph[x].ty()?.dtype {
            DType::F32 => Ok(x),
            _ => self.op(Op::Cast(DType::F32), [x]),
        }
    }

    pub fn scalar(&mut self, value: f32) -> Result<NodeId> {
        self.op(Op::Constant(value.into()), [])
    }

    /// `value` in the shape of `model`, which takes no memory.
    pub fn filled(&mut self, value: f32, model: NodeId) -> Result<NodeId> {
        let everywhere = Fit::Spread { axes: Axes::new(&[])?, keep: false };
        self.scalar(value).and_then(|value| self.fit(everywhere, value, model))
    }

    pub fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> Result<NodeId> {
        self.op(Op::Binary(op), [a, b])
    }

    /// With a number as the second operand.
    pub fn with(&mut self, op: Binary, x: NodeId, number: f32) -> Result<NodeId> {
        self.scalar(number).and_then(|number| self.binary(op, x, number))
    }

    pub fn mul(&mut self, a: NodeId, b: NodeId) -> Result<NodeId> {
        self.binary(Binary::Mul, a, b)
    }

    /// `x` where `condition` is not 0, and 0 elsewhere, even if `x` is NaN there.
    pub fn only_where(&mut self, condition: NodeId, x: NodeId) -> Result<NodeId> {
        self.scalar(0.0).and_then(|zero| self.op(Op::Where, [condition, x, zero]))
    }

    /// The other way round.
    pub fn except_where(&mut self, condition: NodeId, x: NodeId) -> Result<NodeId> {
        self.scalar(0.0).and_then(|zero| self.op(Op::Where, [condition, zero, x]))
    }

    /// Puts `lengths` in place of the axes from `first` to `last`.
    pub fn regroup(&mut self, x: NodeId, run: [isize; 2], lengths: &[isize]) -> Result<NodeId> {
        let axes = Some([Axis::new(run[0])?, Axis::new(run[1])?]);
        self.view(View::Reshape { axes, lengths: lengths.iter().copied().collect() }, x)
    }

    /// With the last two axes exchanged.
    pub fn transposed(&mut self, x: NodeId) -> Result<NodeId> {
        self.view(View::Transpose(Axis::new(-1)?, Axis::new(-2)?), x)
    }
}
