//! The op catalogue: one list of cases that holds every back end and instruction set to the
//! reference.
//!
//! A case is some operands and a closure that builds a graph on them; `cases` has a file for each
//! family of ops. Every case runs twice on each back end, between guard bytes. `gradients` has
//! cases of its own, which it holds to finite differences.

mod case;
pub mod cases;
mod compare;
#[allow(dead_code, reason = "the integration tests use the rest of it")]
#[path = "../../tests/common/device.rs"]
mod device;
mod gradients;
mod guard;
mod operand;
mod tests;
mod trial;

use std::sync::Arc;

pub use case::{Case, Cases};
#[cfg(any(feature = "cuda", wgpu))]
pub use compare::Tolerance;
#[cfg(feature = "cuda")]
pub use operand::Operand;
use trial::{Outcome, Trial};

use crate::backend::Backend;
use crate::backend::reference::Reference;

/// Back ends that must give the same bits as each other: one instruction set, on any threads.
type Twins = Vec<Arc<dyn Backend>>;

/// Runs a family of cases on `backend`, and panics with those that fail.
pub fn check_backend(family: fn(&mut Cases), backend: Arc<dyn Backend>) {
    check(family, &[vec![backend]]);
}

/// Panics unless each case has the same bits, or the same error, when nothing is fused.
pub fn check_fusion(family: fn(&mut Cases), backend: Arc<dyn Backend>) {
    for case in Cases::of(family).iter() {
        let [joined, apart] = [Trial::new(case), Trial::new(case).unfused()]
            .map(|trial| trial.run(Arc::clone(&backend), None).unwrap());
        assert!(joined == apart, "{case} on {}", backend.description());
    }
}

fn check(family: fn(&mut Cases), backends: &[Twins]) {
    const SHOWN: usize = 40;
    let cases = Cases::of(family);
    let failures: Vec<_> = cases.iter().filter_map(|case| failure(case, backends)).collect();
    let shown = failures[..failures.len().min(SHOWN)].join("\n");
    assert!(failures.is_empty(), "{} of {} cases failed:\n{shown}", failures.len(), cases.len());
}

/// What goes wrong with `case` first, and on which back end.
fn failure(case: &Case, backends: &[Twins]) -> Option<String> {
    let trial = Trial::new(case);
    let blame = |backend: &dyn Backend, fault| {
        Some(format!("{case}\n    on {}: {fault}", backend.description()))
    };
    let expected = match trial.run(Arc::new(Reference), None) {
        Ok(outcome) => outcome,
        Err(fault) => return blame(&Reference, fault),
    };
    for twins in backends {
        let mut first: Option<Outcome> = None;
        for backend in twins {
            match (trial.run(Arc::clone(backend), Some(&expected)), &first) {
                (Err(fault), _) => return blame(&**backend, fault),
                (Ok(outcome), Some(first)) if outcome != *first => {
                    let twin = twins[0].description();
                    return blame(&**backend, format!("the bits are not those of {twin}"));
                }
                (Ok(outcome), _) => first = Some(outcome),
            }
        }
    }
    None
}
