use super::*;
use crate::graph::{Axis, Binary, Graph, NodeId, Op, Real, Source, Unary, View};
use crate::tensor::DType;

const GELU: Op = Op::Unary(Unary::Gelu);
const ADD: Op = Op::Binary(Binary::Add);
const MUL: Op = Op::Binary(Binary::Mul);
const UNFUSED: Options = Options { fuse: false, reuse: true, store_all: false };
const MATMUL: Op = Op::MatMul { transposed: false };

fn leaf(graph: &mut Graph, shape: &[usize]) -> NodeId {
    graph.push(Source::Input, TensorType::new(DType::F32, shape).unwrap()).unwrap()
}

fn apply(graph: &mut Graph, op: Op, operands: &[NodeId]) -> NodeId {
    graph.derive(Source::Computed(op, operands.try_into().unwrap())).unwrap()
}

fn scalar(graph: &mut Graph, value: f32) -> NodeId {
    apply(graph, Op::Constant(value.into()), &[])
}

fn plan(graph: &Graph, roots: &[NodeId], options: Options) -> Plan {
    let target = Target { supports: None, fusion: Fusion::Projections, on_host: true };
    Plan::new(&GraphKey::trace(graph, roots, Order::DepthFirst).unwrap().0, &target, options)
        .unwrap()
}

fn arena_bytes(plan: &Plan) -> usize {
    plan.tables.footprint.arenas[0]
}

fn view(graph: &mut Graph, view: View, x: NodeId) -> NodeId {
    graph.derive(Source::view(view, [x])).unwrap()
}

/// Each step as its ops, with a star on those whose result is stored.
fn describe(plan: &Plan) -> Vec<String> {
    let describe_step = |step: &Step| {
        let ops = std::iter::once(step.op.name()).chain(step.stages.iter().map(|s| s.op.name()));
        let star = |id: ValueId| match plan.tables.values[id].location {
            Location::Unallocated(_) => "",
            _ => "*",
        };
        let parts = ops.zip(step.results()).map(|(op, id)| format!("{op}{}", star(id)));
        parts.collect::<Vec<_>>().join(" ")
    };
    plan.steps().iter().map(describe_step).collect()
}

/// A residual block with biases; returns `pre`, `hidden` and the root.
fn block(graph: &mut Graph) -> [NodeId; 3] {
    let shapes: [&[usize]; 5] = [&[4, 8], &[8, 16], &[16], &[16, 8], &[1, 8]];
    let [h, w1, b1, w2, b2] = shapes.map(|shape| leaf(graph, shape));
    let first = apply(graph, MATMUL, &[h, w1]);
    let pre = apply(graph, ADD, &[first, b1]);
    let hidden = apply(graph, GELU, &[pre]);
    let second = apply(graph, MATMUL, &[hidden, w2]);
    let out = apply(graph, ADD, &[b2, second]);
    [pre, hidden, apply(graph, ADD, &[h, out])]
}

#[test]
fn bias_gelu_and_residual_fuse_into_their_matmuls() {
    let mut graph = Graph::default();
    let [.., root] = block(&mut graph);
    let plan = plan(&graph, &[root], Options::default());
    assert_eq!(describe(&plan), ["matmul add gelu*", "matmul add add*"]);
    assert_eq!(arena_bytes(&plan), 4 * 16 * 4);
}

#[test]
fn pins_are_stored_by_the_fused_step_and_take_no_arena() {
    let mut graph = Graph::default();
    let [pre, hidden, root] = block(&mut graph);
    graph.pin(pre);
    graph.pin(hidden);
    let plan = plan(&graph, &[root], Options::default());
    assert_eq!(describe(&plan), ["matmul add* gelu*", "matmul add add*"]);
    assert_eq!(arena_bytes(&plan), 0);
}

#[test]
fn a_fused_value_that_a_later_step_reads_is_stored_too() {
    let mut graph = Graph::default();
    let [x, w] = [[4, 8], [8, 8]].map(|shape| leaf(&mut graph, &shape));
    let product = apply(&mut graph, MATMUL, &[x, w]);
    let activated = apply(&mut graph, GELU, &[product]);
    let root = apply(&mut graph, ADD, &[activated, product]);
    assert_eq!(describe(&plan(&graph, &[root], Options::default())), ["matmul* gelu*", "add*"]);
}

#[test]
fn a_chain_of_any_length_needs_two_temporaries_and_no_recursion() {
    let (mut graph, length) = (Graph::default(), 200_000);
    let start = leaf(&mut graph, &[16]);
    let root = (0..length).fold(start, |x, _| apply(&mut graph, GELU, &[x]));
    let fused = plan(&graph, &[root], Options::default());
    assert_eq!((fused.steps().len(), arena_bytes(&fused)), (1, 2 * 64));
    assert_eq!(fused.kinds().unwrap().0.len(), 1);
    let wasteful = Options { reuse: false, ..UNFUSED };
    assert_eq!(arena_bytes(&plan(&graph, &[root], wasteful)), (length - 1) * 64);
}

#[test]
fn neighbouring_gaps_merge_to_hold_a_larger_value() {
    let mut graph = Graph::default();
    let [x, column] = [[1, 16], [2, 1]].map(|shape| leaf(&mut graph, &shape));
    let [a, b] = [(); 2].map(|()| apply(&mut graph, GELU, &[x]));
    let sum = apply(&mut graph, ADD, &[a, b]);
    let doubled = apply(&mut graph, ADD, &[sum, column]);
    let root = apply(&mut graph, GELU, &[doubled]);
    assert_eq!(arena_bytes(&plan(&graph, &[root], UNFUSED)), 3 * 64);
}

#[test]
fn roots_run_in_the_order_given_and_unneeded_nodes_not_at_all() {
    let mut graph = Graph::default();
    let x = leaf(&mut graph, &[2]);
    let activated = apply(&mut graph, GELU, &[x]);
    apply(&mut graph, GELU, &[activated]);
    let doubled = apply(&mut graph, ADD, &[x, x]);
    let plan = plan(&graph, &[doubled, activated, doubled], UNFUSED);
    assert_eq!(describe(&plan), ["add*", "gelu*"]);
}

#[test]
fn a_scalar_does_not_keep_its_op_from_fusing() {
    let mut graph = Graph::default();
    let x = leaf(&mut graph, &[8, 8]);
    let product = apply(&mut graph, MATMUL, &[x, x]);
    let half = apply(&mut graph, Op::Constant(0.5.into()), &[]);
    let root = apply(&mut graph, Op::Binary(Binary::Div), &[product, half]);
    assert_eq!(describe(&plan(&graph, &[root], Options::default())), ["matmul div*"]);
}

#[test]
fn views_and_narrow_weights_are_copied_only_for_kernels_that_need_it() {
    let mut graph = Graph::default();
    let x = leaf(&mut graph, &[8, 8]);
    let narrow = graph.push(Source::Weight, TensorType::new(DType::F16, &[8, 8]).unwrap()).unwrap();
    let transpose = View::Transpose(Axis::new(0).unwrap(), Axis::new(1).unwrap());
    let [a, b] = [x, narrow].map(|leaf| view(&mut graph, transpose.clone(), leaf));
    let softmax = Op::Softmax { scale: Real::new(1.0), log: false };
    let roots = [apply(&mut graph, MATMUL, &[a, b]), apply(&mut graph, softmax, &[a])];
    assert_eq!(
        describe(&plan(&graph, &roots, Options::default())),
        ["matmul*", "cast*", "softmax*"]
    );
}

#[test]
fn a_small_value_does_not_pin_open_the_hole_that_a_large_one_needs() {
    let mut graph = Graph::default();
    let shapes = [[1, 16], [16, 160], [160, 16], [16, 176], [176, 16]];
    let [x, weights @ ..] = shapes.map(|shape| leaf(&mut graph, &shape));
    // In order of birth, the 640 bytes that the first product leaves cannot hold the third's 704.
    let root = weights.into_iter().fold(x, |x, w| apply(&mut graph, MATMUL, &[x, w]));
    assert_eq!(arena_bytes(&plan(&graph, &[root], Options::default())), 704 + 64);
}

#[test]
fn a_chain_with_scalars_and_broadcasts_is_one_step_that_stores_its_pins() {
    let mut graph = Graph::default();
    let [x, row, column] = [[4, 8], [1, 8], [4, 1]].map(|shape| leaf(&mut graph, &shape));
    let two = scalar(&mut graph, 2.0);
    let doubled = apply(&mut graph, MUL, &[x, two]);
    let shifted = apply(&mut graph, ADD, &[doubled, row]);
    let other = apply(&mut graph, MUL, &[column, x]);
    let is_less = apply(&mut graph, Op::Binary(Binary::Lt), &[shifted, other]);
    let root = apply(&mut graph, MUL, &[is_less, doubled]);
    graph.pin(shifted);
    let plan = plan(&graph, &[root], Options::default());
    assert_eq!(describe(&plan), ["mul add* mul lt cast mul*"]);
    assert_eq!(arena_bytes(&plan), 0);
}

#[test]
fn ops_on_a_smaller_operand_go_ahead_of_a_chain_and_are_not_repeated_for_each_row() {
    let mut graph = Graph::default();
    let [x, row] = [[4, 8], [1, 8]].map(|shape| leaf(&mut graph, &shape));
    let [activated, gain] = [x, row].map(|leaf| apply(&mut graph, GELU, &[leaf]));
    let gain = apply(&mut graph, ADD, &[gain, row]);
    let root = apply(&mut graph, MUL, &[activated, gain]);
    let plan = plan(&graph, &[root], Options::default());
    assert_eq!(describe(&plan), ["gelu add* gelu mul*"]);
    let step = &plan.steps()[0];
    let size = |pass: &Step| plan.layout(pass.result).shape().elements();
    assert_eq!(Vec::from_iter(step.passes().iter().map(size)), [8, 32]);
    assert!(step.reads().all(|value| plan.tables.values[value].location == Location::Leaf));
}

#[test]
fn the_cast_of_a_large_operand_is_in_the_pass_that_uses_it() {
    let mut graph = Graph::default();
    let x = graph.push(Source::Input, TensorType::new(DType::F16, &[4, 8]).unwrap()).unwrap();
    let row = leaf(&mut graph, &[8]);
    let gain = apply(&mut graph, GELU, &[row]);
    let root = apply(&mut graph, MUL, &[gain, x]);
    assert_eq!(describe(&plan(&graph, &[root], Options::default())), ["gelu* cast mul*"]);
}

#[test]
fn ops_of_two_shapes_are_two_steps_unless_one_feeds_the_other_directly() {
    let mut graph = Graph::default();
    let [x, row] = [[8, 8], [1, 8]].map(|shape| leaf(&mut graph, &shape));
    let [large, small] = [x, row].map(|leaf| apply(&mut graph, GELU, &[leaf]));
    assert_eq!(describe(&plan(&graph, &[small, large], Options::default())), ["gelu*", "gelu*"]);

    let swap = View::Transpose(Axis::new(0).unwrap(), Axis::new(1).unwrap());
    let column = view(&mut graph, swap, small);
    let root = apply(&mut graph, MUL, &[large, column]);
    assert_eq!(describe(&plan(&graph, &[root], Options::default())), ["gelu*", "gelu mul*"]);
}

#[test]
fn a_view_of_a_result_ends_its_chain() {
    let mut graph = Graph::default();
    let x = leaf(&mut graph, &[8, 8]);
    let activated = apply(&mut graph, GELU, &[x]);
    let swap = View::Transpose(Axis::new(0).unwrap(), Axis::new(1).unwrap());
    let transposed = view(&mut graph, swap, activated);
    let root = apply(&mut graph, ADD, &[activated, transposed]);
    assert_eq!(describe(&plan(&graph, &[root], Options::default())), ["gelu*", "add*"]);
}

#[test]
fn constants_fold() {
    let mut graph = Graph::default();
    let [a, b] = [3.0, 4.0].map(|value| scalar(&mut graph, value));
    let product = apply(&mut graph, MUL, &[a, b]);
    let root = apply(&mut graph, ADD, &[product, b]);
    let plan = plan(&graph, &[root], Options::default());
    assert_eq!(
        Vec::from_iter(plan.steps().iter().map(|step| step.op)),
        [Op::Constant(16.0.into())]
    );
}

#[test]
fn a_common_subexpression_is_computed_once_unless_a_write_comes_between() {
    for (writes, expected) in [
        (false, &["matmul gelu*", "add*"][..]),
        (true, &["matmul gelu*", "copy_into*", "matmul gelu add*"]),
    ] {
        let mut graph = Graph::default();
        let [x, w] = [(); 2].map(|()| leaf(&mut graph, &[8, 8]));
        let half = |graph: &mut Graph| {
            let product = apply(graph, MATMUL, &[x, w]);
            apply(graph, GELU, &[product])
        };
        let mut roots = vec![half(&mut graph)];
        roots.extend(writes.then(|| apply(&mut graph, Op::CopyInto, &[w, x])));
        let again = half(&mut graph);
        roots.push(apply(&mut graph, ADD, &[roots[0], again]));
        assert_eq!(describe(&plan(&graph, &roots, Options::default())), expected);
    }
}

#[test]
fn sums_of_slices_share_one_temporary() {
    let graph = &mut Graph::default();
    let (whole, part) = (leaf(graph, &[100, 16]), leaf(graph, &[1, 16]));
    let sum = (0..100).fold(whole, |sum, start| {
        apply(graph, Op::SliceAdd { axis: Axis::new(0).unwrap(), start, step: 1 }, &[sum, part])
    });
    let plan = plan(graph, &[sum], Options::default());
    // The first reads a leaf, and the last writes the root.
    assert_eq!(plan.steps().iter().filter(|step| step.accumulates).count(), 98);
    assert_eq!(arena_bytes(&plan), 100 * 16 * 4);
}

#[test]
fn steps_that_differ_only_in_a_stage_or_a_stride_share_kernels_with_their_like() {
    let mut graph = Graph::default();
    let (mut x, w) = (leaf(&mut graph, &[8, 8]), leaf(&mut graph, &[8, 8]));
    let swap = View::Transpose(Axis::new(0).unwrap(), Axis::new(1).unwrap());
    let transposed = view(&mut graph, swap, w);
    for (w, op) in [(w, GELU), (w, Op::Unary(Unary::Relu)), (transposed, GELU)].repeat(2) {
        let product = apply(&mut graph, MATMUL, &[x, w]);
        x = apply(&mut graph, op, &[product]);
    }
    assert_eq!(plan(&graph, &[x], Options::default()).kinds().unwrap().1, [0, 1, 2, 0, 1, 2]);
}
