//! Random graphs of views and writes, against a model that keeps a cell for every element.

mod common;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Once;

use common::device::TestDevice;
use common::*;
use proptest::prelude::*;
use tannin::{DType, Result, Session, Tensor, backend};

/// A matrix, as the places of its elements in some storage.
#[derive(Clone)]
struct Matrix {
    storage: Rc<[Cell<f32>]>,
    places: Vec<usize>,
    columns: usize,
}

impl Matrix {
    fn new(rows: usize, columns: usize) -> Self {
        let storage = (0..rows * columns).map(|_| Cell::new(0.0)).collect();
        Self { storage, places: (0..rows * columns).collect(), columns }
    }

    fn rows(&self) -> usize {
        self.places.len() / self.columns
    }

    fn values(&self) -> Vec<f32> {
        self.places.iter().map(|&at| self.storage[at].get()).collect()
    }

    fn fill(&self, values: &[f32]) {
        self.places.iter().zip(values).for_each(|(&at, &value)| self.storage[at].set(value));
    }

    fn view(&self, rows: usize, columns: usize, index: impl Fn(usize, usize) -> usize) -> Self {
        let places = (0..rows * columns).map(|i| self.places[index(i / columns, i % columns)]);
        Self { storage: self.storage.clone(), places: places.collect(), columns }
    }

    /// Whether strides could describe it.
    fn is_regular(&self) -> bool {
        let from_first =
            |i: usize| self.places.get(i).map_or(0, |&at| at as isize - self.places[0] as isize);
        let (down, across) = (from_first(self.columns), from_first(1));
        let expected =
            |i: usize| (i / self.columns) as isize * down + (i % self.columns) as isize * across;
        (0..self.places.len()).all(|i| from_first(i) == expected(i))
    }
}

/// A node's values from its operands' values, or `None` for a leaf or a view.
type Rule = Option<Box<dyn Fn(&[Vec<f32>]) -> Vec<f32>>>;

struct Node {
    tensor: Tensor,
    matrix: Matrix,
    operands: Vec<usize>,
    rule: Rule,
}

/// The node that `kind` makes of nodes `a` and `b`, if the session takes it.
fn grow(s: &mut Session, nodes: &[Node], kind: u8, [a, b]: [usize; 2]) -> Result<Node> {
    let ((x, old), y) = ((nodes[a].tensor, &nodes[a].matrix), nodes[b].tensor);
    let (rows, columns, other) = (old.rows(), old.columns, nodes[b].matrix.columns);
    let (fresh, arity) = (Matrix::new(rows, columns), if kind >= 6 { 2 } else { 1 });
    // The second operand, broadcast to the first.
    let spread = move |v: &[Vec<f32>], i: usize| {
        v[1][i / columns % (v[1].len() / other) * other + i % other]
    };
    let (tensor, matrix, rule): (_, _, Rule) = match kind {
        0 => (s.transpose(x, 0, 1)?, old.view(columns, rows, |r, c| c * columns + r), None),
        1 => {
            let start = b % rows;
            let matrix = old.view(rows - start, columns, |r, c| (start + r) * columns + c);
            (s.slice(x, 0, start as isize..)?, matrix, None)
        }
        2 => {
            let matrix = old.view(rows, columns.div_ceil(2), |r, c| r * columns + 2 * c);
            (s.slice_by(x, 1, .., 2)?, matrix, None)
        }
        3 => {
            let width = [1, 2, 4, rows][b % 4];
            let tensor = s.reshape(x, &[-1, width as isize])?;
            let view = old.view(rows * columns / width, width, |r, c| r * width + c);
            match view.is_regular() {
                true => (tensor, view, None),
                false => {
                    (tensor, Matrix::new(view.rows(), width), Some(Box::new(|v| v[0].clone())))
                }
            }
        }
        4 | 5 => (s.neg(x)?, fresh, Some(Box::new(|v| v[0].iter().map(|x| -x).collect()))),
        6 | 7 => {
            s.broadcast_to(y, &[rows, columns])?;
            let sums =
                move |v: &[Vec<f32>]| (0..v[0].len()).map(|i| v[0][i] + spread(v, i)).collect();
            (s.add(x, y)?, fresh, Some(Box::new(sums)))
        }
        8 => {
            let dot = move |v: &[Vec<f32>], i: usize| {
                (0..columns)
                    .map(|k| v[0][i / other * columns + k] * v[1][k * other + i % other])
                    .sum()
            };
            let product = move |v: &[Vec<f32>]| (0..rows * other).map(|i| dot(v, i)).collect();
            (s.matmul(x, y)?, Matrix::new(rows, other), Some(Box::new(product)))
        }
        _ => {
            let copy = move |v: &[Vec<f32>]| (0..v[0].len()).map(|i| spread(v, i)).collect();
            (s.copy_into(x, y)?, old.clone(), Some(Box::new(copy)))
        }
    };
    Ok(Node { tensor, matrix, operands: [a, b][..arity].to_vec(), rule })
}

/// Runs `id` after its operands, depth first. Says whether float32 held every value exactly.
fn run(nodes: &[Node], id: usize, done: &mut [bool]) -> bool {
    let node = &nodes[id];
    if std::mem::replace(&mut done[id], true) {
        return true;
    }
    let exact = node.operands.iter().all(|&operand| run(nodes, operand, done));
    if let Some(rule) = &node.rule {
        let values: Vec<_> = node.operands.iter().map(|&id| nodes[id].matrix.values()).collect();
        node.matrix.fill(&rule(&values));
    }
    exact && node.matrix.values().iter().all(|value| value.abs() < 1000.0)
}

fn check(backend: &str, moves: &[(u8, usize, usize, bool)]) -> Result<()> {
    let (mut s, mut nodes, mut roots) = (Session::open(backend)?, Vec::new(), Vec::new());
    for (index, shape) in [[4, 4], [4, 4], [2, 4], [1, 4]].into_iter().enumerate() {
        let (tensor, matrix) = (s.weight(DType::F32, &shape)?, Matrix::new(shape[0], shape[1]));
        matrix.fill(&Vec::from_iter((0..16).map(|i| ((i * 7 + index * 3) % 5) as f32 - 2.0)));
        s.upload(tensor, &matrix.values())?;
        nodes.push(Node { tensor, matrix, operands: Vec::new(), rule: None });
        if index == 0 {
            s.allocate_weights(None)?;
        }
    }
    for &(kind, back, other, root) in moves {
        let (a, count) = (nodes.len() - 1 - back % nodes.len(), nodes.len());
        let mut attempts = (0..count).map(|b| grow(&mut s, &nodes, kind, [a, (other + b) % count]));
        if let Some(node) = attempts.find_map(Result::ok) {
            nodes.push(node);
            if root {
                roots.insert(other % (roots.len() + 1), count);
            }
        }
    }
    roots.push(nodes.len() - 1);
    let plan = s.plan(&roots.iter().map(|&id| nodes[id].tensor).collect::<Vec<_>>())?;

    for _ in 0..2 {
        let mut done = vec![false; nodes.len()];
        if !roots.iter().all(|&root| run(&nodes, root, &mut done)) {
            break;
        }
        s.run(plan)?;
        for node in (0..4).chain(roots.iter().copied()).map(|id| &nodes[id]) {
            assert_eq!(read(&mut s, node.tensor), node.matrix.values(), "on {backend}");
        }
    }
    Ok(())
}

proptest! {
    #[test]
    fn every_back_end_and_split_agrees_with_the_model(
        moves in prop::collection::vec(
            (0..12u8, prop_oneof![Just(0), 0..40usize], 0..1000usize, prop::bool::weighted(0.25)),
            1..30,
        ),
    ) {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            let devices = [
                ("readers", TestDevice::supporting(|operation| !operation.op().is_in_place())),
                ("writers", TestDevice::supporting(|operation| operation.op().is_in_place())),
                ("sums", TestDevice::supporting(|operation| operation.op().name() != "neg")),
                ("fussy", TestDevice::supporting(|operation| operation.result().shape()[0] != 4)),
            ];
            devices.into_iter().for_each(|(name, device)| backend::register(name, device).unwrap());
        });
        tannin::backend_names().iter().for_each(|backend| check(backend, &moves).unwrap());
    }
}
