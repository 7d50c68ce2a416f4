//! One step for each op of a graph key, after steps that bring its operands into a form that its
//! kernels take. That keeps strides and narrow types out of most kernels, on every back end.

use super::graph_key::Role;
use super::simplify::{Simplified, Simplifier};
use super::{GraphKey, Location, Space, Step, Tables, Value, ValueId};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Op, Operands, Reduction, Window};
use crate::tensor::{DType, TensorType};

/// What a kernel asks of an operand's strides.
#[derive(Clone, Copy)]
enum Strides {
    Any,
    DenseRows,
    Dense,
}

pub(super) fn steps(key: &GraphKey, simplifies: bool) -> Result<Tables> {
    let values = key.entries.iter().enumerate().map(|(origin, entry)| {
        let location = match entry.role {
            Role::Leaf => Location::Leaf,
            Role::Pinned => Location::Pinned,
            Role::Temporary => Location::Unallocated(Space::Own),
            Role::View(index) => Location::View(index),
        };
        Value { ty: *key.type_of(entry), location, origin }
    });
    let mut tables = Tables {
        values: fallible::collect(values)?,
        windows: fallible::collect(key.windows.iter().copied())?,
        steps: fallible::with_capacity(key.entries.len())?,
        ..Tables::default()
    };

    let mut simplifier = simplifies.then(|| Simplifier::new(key, &tables)).transpose()?;
    for (result, entry) in key.entries.iter().enumerate() {
        if let Role::View(index) = entry.role {
            // Its base may have become another name for an earlier value.
            tables.windows[index].base = tables.base(tables.windows[index].base);
        }
        let Some(op) = entry.op else { continue };
        let operands = entry.operands.iter().map(|&operand| unaliased(&tables, operand));
        let mut step = Step::new(op, operands.collect(), result);
        match simplifier.as_mut().map_or(Ok(None), |s| s.simplify(&tables, result, op))? {
            Some(Simplified::Constant(number)) => {
                step = Step::new(Op::Constant(number), Operands::new(), result);
            }
            Some(Simplified::Same(earlier)) => {
                let window = tables.window(earlier);
                fallible::push(&mut tables.windows, window)?;
                tables.values[result].location = Location::View(tables.windows.len() - 1);
                continue;
            }
            None => {}
        }
        for position in op.targets()..step.operands.len() {
            step.operands[position] = conform(&mut tables, &step, position)?;
        }
        fallible::push(&mut tables.steps, step)?;
    }
    Ok(tables)
}

/// The base of a view that changes nothing, so that such a view does not stand in fusion's way.
fn unaliased(tables: &Tables, value: ValueId) -> ValueId {
    let Location::View(index) = tables.values[value].location else { return value };
    let Window { base, ref layout, .. } = tables.windows[index];
    if layout.ty == tables.values[base].ty && layout.is_dense() { base } else { value }
}

/// The operand at `position` if it will do, or else a dense copy, made by a new step.
fn conform(tables: &mut Tables, step: &Step, position: usize) -> Result<ValueId> {
    let operand = step.operands[position];
    let (dtype, strides) = needs(tables, step, position);
    let Value { ref ty, location, .. } = tables.values[operand];
    let arranged = match (location, strides) {
        (Location::View(index), Strides::DenseRows) => {
            tables.windows[index].layout.has_dense_rows()
        }
        (Location::View(index), Strides::Dense) => tables.windows[index].layout.is_dense(),
        _ => true,
    };
    // A write could otherwise destroy what it has yet to read.
    let endangered = step.targets().iter().any(|&to| tables.base(to) == tables.base(operand));
    if arranged && ty.dtype == dtype && !endangered {
        return Ok(operand);
    }
    let copy =
        tables.add(operand, TensorType { dtype, ..*ty }, Location::Unallocated(Space::Own))?;
    let cast = Step::new(Op::Cast(dtype), [operand].into_iter().collect(), copy);
    fallible::push(&mut tables.steps, cast).map(|()| copy)
}

/// The form that the documentation of [`Op`] promises to back ends.
fn needs(tables: &Tables, step: &Step, position: usize) -> (DType, Strides) {
    let dtype = |position: usize| tables.values[step.operands[position]].ty.dtype;
    let (own, result) = (dtype(position), tables.values[step.result].ty.dtype);
    let rank = tables.values[step.operands[position]].ty.shape.len();
    match (step.op, position) {
        (Op::MatMul { .. }, 0) if dtype(1).is_quantized() => (DType::F32, Strides::Dense),
        (Op::Cast(_), _) if result.is_quantized() && own != result => (DType::F32, Strides::Dense),
        (Op::Cast(_), _) if result == own || result == DType::F32 => (own, Strides::Any),
        (Op::CopyInto, _) | (Op::SetRows, 2) if result.is_quantized() => (own, Strides::Any),
        (Op::Attention(_), 1 | 2) if own == DType::Q8_0 => (own, Strides::Any),
        (Op::GetRows, 0) if rank > 1 => (own, Strides::Any),
        (Op::RoutedLinearBackward, 0) => (own, Strides::Any),
        (Op::MatMul { .. }, 1) => (own, Strides::Any),
        _ if own.is_quantized() => (DType::F32, Strides::Dense),
        (Op::Binary(op), _) => (op.works_in(dtype(0), dtype(1)), Strides::Any),
        (Op::Where | Op::Random(_) | Op::RandInt(_), 0) => (own.picked(), Strides::Any),
        (Op::TakeAlong, 0) | (Op::PutAlong, 0 | 2) => (result, Strides::Dense),
        (Op::Unary(_) | Op::Divmod { .. } | Op::Where | Op::Concat(_) | Op::SliceAdd { .. }, _) => {
            (result, Strides::Any)
        }
        // A cast that fails must do so before the write has begun.
        (Op::CopyInto, _) | (Op::SetRows, 2) if result.can_overflow_from(own) => {
            (result, Strides::Any)
        }
        (Op::MatMul { .. } | Op::Cast(_) | Op::CopyInto, _)
        | (Op::Attention(_), 1 | 2)
        | (Op::GetRows | Op::RoutedLinear, 0)
        | (Op::SetRows, 2) => (own, Strides::Any),
        (Op::Conv { .. }, 1) => (own, Strides::Dense),
        (Op::Reduce { op: Reduction::Mean, .. }, _) => (DType::F32, Strides::Dense),
        (Op::Softmax { .. } | Op::Attention(_) | Op::AttentionBackward { .. }, _)
        | (Op::Norm(_) | Op::Rope(_), 0)
        | (Op::NormBackward(_), 0 | 1)
            if own.is_float() =>
        {
            (DType::F32, Strides::DenseRows)
        }
        _ => (own.widened(), Strides::Dense),
    }
}
