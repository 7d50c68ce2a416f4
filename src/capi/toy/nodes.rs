//! Walking graph A. Its nodes are Tannin's, so one of these calls may have made several, or none.

use std::ffi::{c_char, c_int};

use super::tensors::as_int;
use super::values;
use crate::capi::errors::or_zero;
use crate::capi::graph::{build, with_tensor};
use crate::capi::table::{self, Open};
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::graph::Source;
use crate::session::Tensor;

/// They are kept, since toy asks for one at a time.
fn nodes_of_a<'a>(open: &'a mut Open) -> Result<&'a [Tensor]> {
    let (s, graphs) = (&*open.session, &mut open.toy.graphs);
    let roots = graphs.roots_of_a(s)?;
    let last = roots[roots.len() - 1];
    let walked = match graphs.walked.take() {
        Some(walked) if walked.0 == last => walked,
        _ => {
            let mut nodes = s.needed_by(&roots)?;
            nodes.retain(|&t| s.look_at(t).is_ok_and(|(node, _)| !node.is_writable()));
            (last, nodes)
        }
    };
    Ok(&graphs.walked.insert(walked).1)
}

/// The number of nodes in graph A, without its inputs and persistents.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_graph_n_nodes(s: *mut tnn_session) -> c_int {
    or_zero(|| table::with(s, |open| as_int(nodes_of_a(open)?.len())))
}

/// One of those. Each comes after its operands.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_graph_node(s: *mut tnn_session, index: c_int) -> *mut tnn_tensor {
    build(s, |open| {
        let nodes = nodes_of_a(open)?;
        let absent = || error!(Argument, "there is no node {index}; graph A has {}", nodes.len());
        nodes.get(number::count("the index", index)?).copied().ok_or_else(absent)
    })
}

/// One of a node's operands, or NULL after the last.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_src(t: *mut tnn_tensor, index: c_int) -> *mut tnn_tensor {
    or_zero(|| {
        table::with(t, |open| {
            let (_, mut operands) = open.session.look_at(open.tensor(t)?)?;
            let found = operands.nth(number::count("the index", index)?);
            found.map_or(Ok(std::ptr::null_mut()), |operand| open.own.part(operand.serial))
        })
    })
}

/// The sum of 1 for an input, 2 for an output, 4 for a param, 8 for a loss, and 16 for what is
/// computed.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_flags(t: *mut tnn_tensor) -> c_int {
    or_zero(|| {
        table::with(t, |open| {
            let t = open.tensor(t)?;
            let (node, _) = open.session.look_at(t)?;
            let flags = [
                node.source == Source::Input,
                node.pinned,
                open.toy.params.contains(&t),
                open.toy.graphs.training.losses.contains(&t),
                !node.is_writable(),
            ];
            Ok((0..).zip(flags).map(|(bit, is_set)| c_int::from(is_set) << bit).sum())
        })
    })
}

/// 0 for an input or a persistent, and 1 for any other node: ops do not have ggml's numbers.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_op(t: *mut tnn_tensor) -> c_int {
    or_zero(|| with_tensor(t, |s, t| Ok((!s.look_at(t)?.0.is_writable()).into())))
}

/// Tannin's name for a node's op in capitals, such as "MATMUL", or "NONE" for an input or a
/// persistent. It lasts as long as the thread.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_op_name(t: *mut tnn_tensor) -> *const c_char {
    or_zero(|| {
        let kind = with_tensor(t, |s, t| {
            s.look_at(t).map(|(node, _)| if node.is_writable() { "none" } else { node.kind() })
        })?;
        Ok(values::lend(kind, || Ok(kind.to_ascii_uppercase().into())))
    })
}
