//! One case on one back end, with its operands between guard bytes in one buffer.

use std::sync::Arc;

use super::case::Case;
use super::guard::{GUARD, Guarded, POISON};
use crate::backend::{Backend, Op};
use crate::plan::Options;
use crate::{Buffer, DType, ErrorKind, PlanId, Result, Session, Tensor, catch_panic};

/// A case, and the values of its operands.
pub struct Trial<'a> {
    case: &'a Case,
    data: Vec<Vec<u8>>,
    options: Options,
}

/// The type and the bytes of each root.
type Results = Vec<(DType, Vec<u8>)>;

/// All that one compute leaves behind.
#[derive(PartialEq)]
pub struct Outcome {
    results: Result<Results, (ErrorKind, String)>,
    /// The operands and their guards.
    leaves: Vec<u8>,
}

/// A case that is ready to compute.
struct Realized {
    session: Session,
    plan: PlanId,
    roots: Vec<Tensor>,
    buffer: Buffer,
    /// What the buffer holds before a compute.
    leaves: Vec<u8>,
    ops: Vec<Op>,
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case) -> Self {
        let data = case.operands.iter().zip(0..).map(|(operand, seed)| operand.bytes(seed));
        Self { case, data: data.collect(), options: Options::default() }
    }

    pub fn unfused(self) -> Self {
        Self { options: Options { fuse: false, ..self.options }, ..self }
    }

    /// The ops that the case asks of `backend`.
    pub fn ops(&self, backend: Arc<dyn Backend>) -> Result<Vec<Op>> {
        Ok(self.realize(backend)?.ops)
    }

    /// Computes the case and checks it. Against what is `expected`, it does so twice.
    pub fn run(
        &self,
        backend: Arc<dyn Backend>,
        expected: Option<&Outcome>,
    ) -> Result<Outcome, String> {
        let mut realized = catch_panic(|| self.realize(backend)).map_err(|e| e.to_string())?;
        let outcome = realized.compute().map_err(|error| error.to_string())?;
        self.check_refusal(&outcome)?;
        let leaves = match realized.ops.iter().any(Op::is_in_place) {
            true => &expected.unwrap_or(&outcome).leaves,
            false => &realized.leaves,
        };
        // An update rounds, and all of its operands are float32. The guards are then NaN.
        if realized.ops.iter().any(Op::is_update) {
            let checked = self.case.tolerance.check(DType::F32, &outcome.leaves, leaves);
            checked.map_err(|fault| format!("in the operands and their guards, {fault}"))?;
        // How far a write gets before it fails is left open.
        } else if outcome.leaves != *leaves
            && (outcome.results.is_ok() || *leaves == realized.leaves)
        {
            let at = outcome.leaves.iter().zip(leaves).take_while(|(a, b)| a == b).count();
            return Err(format!("byte {at} of the operands and their guards is wrong afterwards"));
        }

        let Some(expected) = expected else { return Ok(outcome) };
        let pairs = outcome.results.iter().flatten().zip(expected.results.iter().flatten());
        for (root, ((dtype, found), (_, expected))) in pairs.enumerate() {
            let checked = self.case.tolerance.check(*dtype, found, expected);
            checked.map_err(|fault| format!("in root {root}, {fault}"))?;
        }
        match realized.compute() {
            Ok(again) if again == outcome => Ok(outcome),
            _ => Err("a second run gives other bits".into()),
        }
    }

    fn check_refusal(&self, outcome: &Outcome) -> Result<(), String> {
        match (&outcome.results, self.case.refusal) {
            (Ok(_), None) => Ok(()),
            (Err((kind, text)), Some((due, phrase))) if *kind == due && text.contains(phrase) => {
                Ok(())
            }
            (Ok(_), Some(due)) => Err(format!("it must fail with {due:?}")),
            (Err((kind, text)), _) => Err(format!("it fails with {kind:?}: {text}")),
        }
    }

    fn realize(&self, backend: Arc<dyn Backend>) -> Result<Realized> {
        let guarded = Arc::new(Guarded::new(backend));
        let mut session = Session::on(guarded.clone(), c"guarded", self.options);
        let s = &mut session;

        // Leaves are aligned for their types and no further, as a caller may place them.
        let (mut placed, mut size) = (Vec::new(), GUARD);
        for operand in &self.case.operands {
            let leaf = operand.declare_leaf(s)?;
            placed.push((leaf, size));
            size += s.type_of(leaf)?.bytes().next_multiple_of(4) + GUARD;
        }
        let (buffer, mut leaves) = (s.buffer_type().allocate(size)?, vec![POISON; size]);
        buffer.set_bytes(0, &leaves)?;
        let mut tensors = Vec::new();
        for ((operand, bytes), (leaf, at)) in self.case.operands.iter().zip(&self.data).zip(placed)
        {
            s.place(leaf, &buffer, at)?;
            tensors.push(operand.load(s, leaf, bytes)?);
        }
        buffer.get_bytes(0, &mut leaves)?;

        let roots = (self.case.build)(s, &tensors)?;
        let plan = s.plan(&roots)?;
        let ops = guarded.ops.lock().unwrap().clone();
        Ok(Realized { session, plan, roots, buffer, leaves, ops })
    }
}

impl Realized {
    /// Puts the operands back as they were, if the compute changes them.
    fn compute(&mut self) -> Result<Outcome> {
        let s = &mut self.session;
        let results = catch_panic(|| {
            s.run(self.plan)?;
            let read = |&root| Ok((s.dtype(root)?, s.value(root)?.with_bytes(<[u8]>::to_vec)?));
            self.roots.iter().map(read).collect()
        });
        let mut leaves = vec![0; self.leaves.len()];
        self.buffer.get_bytes(0, &mut leaves)?;
        if leaves != self.leaves {
            self.buffer.set_bytes(0, &self.leaves)?;
        }
        Ok(Outcome { results: results.map_err(|error| (error.kind(), error.to_string())), leaves })
    }
}
