//! A plan as a Graphviz drawing.

use super::text;
use crate::backend::executable::Granularity;
use crate::error::Result;
use crate::plan::{Location, Runner};
use crate::process::Reservation;
use crate::session::{PlanId, Session};

pub fn to_dot(s: &mut Session, plan: Option<PlanId>) -> Result<String> {
    let (key, owners) = s.trace_plan(plan)?;
    let plan = s.compile(&key, Granularity::Whole)?.plan;
    let tables = plan.tables();
    let _memory = Reservation::for_items(owners.len(), "for the drawing")?;
    let mut lines = vec!["node [shape=box, fontname=Helvetica];".to_owned()];

    for (entry, &id) in owners.iter().enumerate() {
        let (node, value) = (&s.graph[id], &tables.values[entry]);
        let mut rows = vec![text::label(&s.graph, id), value.ty.to_string()];
        if node.name().is_some() {
            rows.insert(1, node.kind().into());
        }
        // Graphviz would take an ampersand for the start of an entity.
        let rows = rows.iter().map(|row| text::quoted(&row.replace('&', "&amp;")));
        let label = rows.collect::<Vec<_>>().join(r#" + "\n" + "#);
        let style = match value.location {
            Location::Leaf => ", shape=oval",
            Location::Pinned => ", peripheries=2",
            Location::View(_) if node.op_and_operands().0.is_none() => ", style=dashed",
            _ => "",
        };
        lines.push(format!("n{entry} [label={label}{style}];"));
        lines.extend(key.operands(entry).iter().map(|from| format!("n{from} -> n{entry};")));
    }

    for (index, step) in tables.steps.iter().enumerate() {
        let nodes = || tables.nodes_computed(step).map(|value| tables.values[value].origin);
        if nodes().count() > 1 {
            let members: String = nodes().map(|entry| format!(" n{entry};")).collect();
            lines.push(format!("subgraph cluster_{index} {{ label=fused;{members} }}"));
        }
        if step.runner == Runner::Cpu {
            lines
                .extend(nodes().map(|entry| format!("n{entry} [style=filled, fillcolor=orange];")));
        }
    }
    Ok(format!("digraph plan {{\n  {}\n}}\n", lines.join("\n  ")))
}
