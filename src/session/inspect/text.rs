//! The wording that the reports share. A tensor's name stays text in all of them, whatever is in it.

use crate::graph::{Graph, NodeId};

/// A node's label, on one line.
pub fn label(graph: &Graph, id: NodeId) -> String {
    let mut line = String::new();
    for c in graph[id].label().to_string().chars() {
        // XML, and so SVG, allows neither of the two.
        match c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line
}

/// Such as `'y' = add('x' float32 [2], scalar #1 float32 []) -> float32 [2]`.
pub fn description(graph: &Graph, id: NodeId) -> String {
    let ty = |id: NodeId| graph[id].ty().map_or_else(|_| "?".into(), ToString::to_string);
    let operands =
        graph[id].op_and_operands().1.iter().map(|&id| format!("{} {}", label(graph, id), ty(id)));
    let operands = operands.collect::<Vec<_>>().join(", ");
    format!("{} = {}({operands}) -> {}", label(graph, id), graph[id].kind(), ty(id))
}

/// One line as a JSON string, which Graphviz reads too.
pub fn quoted(line: &str) -> String {
    serde_json::Value::from(line).to_string()
}

/// Such as `1.50 MiB`.
pub fn size(bytes: usize) -> String {
    let unit = bytes.max(1).ilog(1024).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize] {
        "B" => format!("{bytes} B"),
        name => format!("{:.2} {name}", bytes as f64 / 1024f64.powi(unit as i32)),
    }
}

/// The position along each axis of the value with this row-major index.
pub fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = shape.to_vec();
    for axis in position.iter_mut().rev() {
        (*axis, index) = (index % *axis, index / *axis);
    }
    position
}
