//! One back end checked against another, node by node.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;

use super::dry_run::{Stepper, dry_runs};
use super::text;
use crate::backend::memory::Array;
use crate::backend::registry;
use crate::error::{Result, error};
use crate::graph::NodeId;
use crate::session::{PlanId, Session, Tensor};

/// One node as two back ends compute it. It prints as a report.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Comparison {
    /// The node.
    pub tensor: Tensor,
    /// The name of its op.
    pub op: &'static str,
    /// Its name, its op, and the names and types of its operands.
    pub description: String,
    /// Its value on the session's back end.
    pub own: Array,
    /// Its value on the other.
    pub other: Array,
    /// The squared differences over the squares of `other`, each summed. It is infinite if they
    /// differ in an integer, or in where they hold NaN or an infinity.
    pub error: f64,
    /// The row-major index at which they differ most, if they differ at all.
    pub worst: Option<usize>,
}

pub fn compare(
    s: &mut Session,
    plan: Option<PlanId>,
    backend: &str,
    mut visit: impl FnMut(&Comparison) -> ControlFlow<()>,
) -> Result<()> {
    let (own, other) = (s.backend.clone(), registry::find(backend)?.backend()?);
    let traced = s.trace_plan(plan)?;
    let [own, other] = dry_runs(s, &traced, [&*own, &*other], true)?;
    let (key, owners) = traced;

    own.run(&s.graph, |own| {
        other.run(&s.graph, |other| {
            let (mut own, mut other) = (Results::new(own), Results::new(other));
            for (_, &id) in owners.iter().enumerate().filter(|(entry, _)| key.computes(*entry)) {
                if visit(&comparison(s, id, own.take(id)?, other.take(id)?)?).is_break() {
                    break;
                }
            }
            Ok(())
        })
    })
}

fn comparison(s: &Session, id: NodeId, own: Array, other: Array) -> Result<Comparison> {
    let (mut squares, mut energy, mut worst) = (0.0, 0.0, (0.0, None));
    for (index, (a, b)) in own.bytes()?.numbers().zip(other.bytes()?.numbers()).enumerate() {
        let gap = match (a - b).abs() {
            _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
            gap if gap.is_nan() => f64::INFINITY,
            gap => gap,
        };
        squares += gap * gap;
        energy += if b.is_finite() { b * b } else { 0.0 };
        if gap > worst.0 {
            worst = (gap, Some(index));
        }
    }
    let error = match worst.1 {
        None => 0.0,
        Some(_) if !own.dtype().is_float() => f64::INFINITY,
        Some(_) => squares / energy,
    };
    let (node, description) = (&s.graph[id], text::description(&s.graph, id));
    let (tensor, op) = (s.handle_of(id), node.kind());
    Ok(Comparison { tensor, op, description, own, other, error, worst: worst.1 })
}

/// Hands out nodes in the graph's order, though fusion makes several at a time.
struct Results<'a, 'b> {
    stepper: Stepper<'a, 'b>,
    ready: BTreeMap<NodeId, Array>,
}

impl<'a, 'b> Results<'a, 'b> {
    fn new(stepper: Stepper<'a, 'b>) -> Self {
        Self { stepper, ready: BTreeMap::new() }
    }

    fn take(&mut self, id: NodeId) -> Result<Array> {
        loop {
            if let Some(value) = self.ready.remove(&id) {
                return Ok(value);
            }
            let step =
                self.stepper.upcoming()?.ok_or_else(|| error!(Internal, "a node never ran"))?;
            self.stepper.advance()?;
            for value in self.stepper.bindings.tables.nodes_computed(step) {
                self.ready.insert(self.stepper.node(value), self.stepper.bindings.get(value)?);
            }
        }
    }
}

impl Comparison {
    /// An [`error`](Self::error) that float32 rounding stays well below: about 1 part in 10,000.
    pub const TOLERANCE: f64 = 1e-8;

    /// The position along each axis at which the two differ most, and their values there.
    pub fn worst_values(&self) -> Option<(Vec<usize>, f64, f64)> {
        let index = self.worst?;
        let at = |array: &Array| array.bytes().ok()?.numbers().nth(index);
        let (own, other) = (at(&self.own)?, at(&self.other)?);
        Some((text::position(&self.own.shape(), index), own, other))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.worst_values() {
            None => write!(f, "{}: the same on both", self.description),
            Some((position, own, other)) => write!(
                f,
                "{}: error {:.1e}; at {position:?} it is {:?} here and {:?} there",
                self.description, self.error, own as f32, other as f32
            ),
        }
    }
}
