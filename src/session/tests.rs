//! Random graphs under every planner option, with the arena's dead bytes poisoned between steps.

use proptest::prelude::*;

use super::*;
use crate::backend::bindings::Slot;
use crate::backend::cpu::Cpu;
use crate::backend::memory::Array;
use crate::backend::reference::Reference;
use crate::backend::{Bindings, Operation, Program};
use crate::plan::{Fusion, Location, Plan, Space};
use crate::tensor::{DType, Random};

/// Runs another back end a step at a time. It works out for itself which bytes are still needed.
struct Poisoning(Arc<dyn Backend>);

struct Stepwise {
    plan: Plan,
    steps: Vec<Box<dyn Program>>,
}

impl Backend for Poisoning {
    fn supports(&self, _: &Operation) -> bool {
        true
    }

    fn fusion(&self) -> Fusion {
        self.0.fusion()
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        let steps = (0..plan.steps().len()).map(|step| self.0.compile(plan.part(step..step + 1)));
        Ok(Box::new(Stepwise { steps: steps.collect::<Result<_>>()?, plan }))
    }
}

impl Program for Stepwise {
    fn scratch_bytes(&self, step: usize, packed: bool) -> usize {
        self.steps[step].scratch_bytes(0, packed)
    }

    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        let tables = self.plan.tables();
        for (index, program) in self.steps.iter_mut().enumerate() {
            let (past, future) = tables.steps.split_at(index);
            let arena = bindings.slot_mut(Slot::Arena(Space::Own as usize))?;
            let mut bytes = vec![0xff; arena.size()]; // NaN
            for value in past.iter().flat_map(|step| step.results()) {
                let mut reads = future.iter().flat_map(|step| step.reads());
                let needed = reads.any(|read| tables.base(read) == value);
                if needed && let Location::Arena(_, offset) = tables.values[value].location {
                    arena.get(offset, &mut bytes[offset..][..tables.values[value].ty.bytes()])?;
                }
            }
            arena.set(0, &bytes)?;
            program.run(bindings)?;
        }
        Ok(())
    }
}

/// One node to add. The numbers pick among whatever fits at that point.
#[derive(Debug, Clone)]
struct Move {
    kind: u8,
    operand: usize,
    other: usize,
    pin: bool,
    root: bool,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    // Mostly the newest node, since that is what makes chains to fuse.
    let operand = prop_oneof![2 => Just(0), 1 => 0..50usize];
    let flags = (prop::bool::weighted(0.2), prop::bool::weighted(0.1));
    let one = (0..20u8, operand, 0..1000usize, flags)
        .prop_map(|(kind, operand, other, (pin, root))| Move { kind, operand, other, pin, root });
    prop::collection::vec(one, 1..30)
}

const LENGTHS: [usize; 6] = [1, 2, 7, 16, 19, 40];

struct Builder {
    session: Session,
    random: Random,
    tensors: Vec<Tensor>,
}

impl Builder {
    fn leaf(&mut self, shape: &[usize]) -> Result<Tensor> {
        let tensor = match self.tensors.len() % 2 {
            0 => self.session.input(DType::F32, shape)?,
            _ => self.session.weight(DType::F32, shape)?,
        };
        let values = Array::from_fn(shape, |_| (self.random.uniform() - 0.5) / 2.0)?;
        self.session.assign(tensor, &values)?;
        self.tensors.insert(0, tensor);
        Ok(tensor)
    }

    fn add(&mut self, step: &Move) -> Result<Tensor> {
        let x = self.tensors[self.tensors.len() - 1 - step.operand % self.tensors.len()];
        let shape = self.session.shape(x)?;
        let (k, n) = (shape.as_matrix().1, LENGTHS[step.other % LENGTHS.len()]);
        let node = match step.kind {
            0 | 1 if shape.is_empty() => self.session.add(x, x),
            0 => self.leaf(&[k, n]).and_then(|w| self.session.matmul(x, w)),
            1 => self.leaf(&[n, k]).and_then(|w| self.session.linear(x, w)),
            2 => self.session.gelu(x),
            3 => {
                // A bias, a residual, a column, a scalar, or something that widens the result.
                let column: Vec<_> =
                    shape[..shape.len().max(1) - 1].iter().copied().chain([1]).collect();
                let shapes: [&[usize]; 5] = [&[k], &shape, &column, &[], &[2, 1, k]];
                self.leaf(shapes[step.other % 5]).and_then(|b| self.session.add(b, x))
            }
            4 => self.session.silu(x),
            5 => self.session.scale(x, 0.75),
            6 if shape.len() >= 2 => self.session.transpose(x, -1, -2),
            6 => self.session.tanh(x),
            // The same again, which a plan may share.
            14 => self
                .session
                .tanh(x)
                .and_then(|a| self.session.tanh(x).map(|b| [a, b]))
                .and_then(|[a, b]| self.session.mul(a, b)),
            15 => {
                let s = &mut self.session;
                let (a, b) = (s.scalar(0.3)?, s.scalar(step.other as f32 + 1.0)?);
                s.div(a, b).and_then(|folded| s.add(x, folded))
            }
            16 => {
                // It is continuous, so that back ends which round differently still agree.
                let s = &mut self.session;
                let is_positive = s.scalar(0.0).and_then(|zero| s.greater(x, zero))?;
                let (kept, negated) = (s.mul(x, is_positive)?, s.neg(x)?);
                s.select(is_positive, kept, negated)
            }
            17 => {
                // A write to a temporary, which must not show in its twin.
                let s = &mut self.session;
                let (kept, spoiled) = (s.tanh(x)?, s.tanh(x)?);
                let written = s.copy_into(spoiled, x)?;
                s.sub(kept, written).and_then(|y| s.add(y, kept))
            }
            18 => self.session.relu(x),
            19 => self.session.abs(x),
            kind => {
                // Any earlier tensor that fits, so that values and weights are used many ways.
                let ops = [
                    Session::add,
                    Session::mul,
                    Session::maximum,
                    |s: &mut Session, x, other| s.sub(other, x),
                    Session::matmul,
                    Session::linear,
                    Session::add,
                ];
                let op = ops[kind as usize - 7];
                let mut others =
                    self.tensors.iter().cycle().skip(step.other).take(self.tensors.len());
                let found = others.find_map(|&other| op(&mut self.session, x, other).ok());
                found.map_or_else(|| self.session.gelu(x), Ok)
            }
        }?;
        self.tensors.push(node);
        Ok(node)
    }
}

/// The values of every pin and root, after two runs.
fn evaluate(
    backend: Arc<dyn Backend>,
    options: Options,
    rows: usize,
    moves: &[Move],
) -> Result<Vec<Vec<f32>>> {
    let session = Session::on(backend, c"test", options);
    let mut builder = Builder { session, random: Random::new(7), tensors: Vec::new() };
    builder.leaf(&[rows, 19])?;
    let (mut roots, mut readable) = (Vec::new(), Vec::new());
    for (index, step) in moves.iter().enumerate() {
        let node = builder.add(step)?;
        if step.root || index + 1 == moves.len() {
            roots.insert(step.other % (roots.len() + 1), node);
        } else if step.pin {
            builder.session.set_output(node)?;
        }
        readable.push(node);
    }
    let mut session = builder.session;
    let plan = session.plan(&roots)?;
    session.run(plan)?;
    session.run(plan)?;
    let values: Vec<_> = readable.into_iter().filter_map(|node| session.value(node).ok()).collect();
    assert!(values.len() >= roots.len());
    values.iter().map(Array::to_vec).collect()
}

fn assert_options_change_no_bit(
    backend: impl Fn() -> Arc<dyn Backend>,
    rows: usize,
    moves: &[Move],
) -> Vec<Vec<f32>> {
    let plainest =
        evaluate(backend(), Options { fuse: false, reuse: false, store_all: false }, rows, moves)
            .unwrap();
    for (fuse, reuse) in [(false, false), (false, true), (true, false), (true, true)] {
        for backend in [backend(), Arc::new(Poisoning(backend()))] {
            let values =
                evaluate(backend, Options { fuse, reuse, store_all: false }, rows, moves).unwrap();
            assert!(values == plainest, "results differ with fuse {fuse}, reuse {reuse}");
        }
    }
    plainest
}

proptest! {
    #[test]
    fn fusion_and_reuse_change_no_result(rows in 0..15usize, moves in moves()) {
        let expected = assert_options_change_no_bit(|| Arc::new(Reference), rows, &moves);
        // Repeated products can outgrow f32, and then there is nothing to compare.
        prop_assume!(expected.iter().flatten().all(|value| value.abs() < 1e3));

        for cpu in Cpu::variants() {
            let values = assert_options_change_no_bit(|| Arc::new(cpu), rows, &moves);
            prop_assert_eq!(values.len(), expected.len());
            for (values, expected) in values.iter().zip(&expected) {
                let scale = expected.iter().fold(1.0f32, |most, value| most.max(value.abs()));
                for (value, expected) in values.iter().zip(expected) {
                    let error = (value - expected).abs() / scale;
                    prop_assert!(error <= 1e-4, "{value} is not {expected}");
                }
            }
        }
    }
}

#[test]
fn an_embedding_that_is_also_the_head_stays_packed() -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q6_K] {
        let (mut s, array) = (Session::open("CPU")?, Array::zeros(dtype, &[70, 256])?);
        let (table, ids) = (s.bind(&array, false)?, s.weight(DType::I32, &[3])?);
        let rows = s.get_rows(table, ids)?;
        let logits = s.linear(rows, table)?;
        let mut roots = vec![rows, logits, rows];
        if dtype.is_quantized() {
            roots.extend([s.matmul(logits, table)?, s.cast(table, DType::F32)?]);
        }
        for root in roots {
            s.plan(&[root]).and_then(|plan| s.run(plan))?;
        }
        let (_, memory) = array.buffer.replica(None)?;
        assert!(memory.plain(0..array.nbytes()).is_none(), "{dtype}");
    }
    Ok(())
}

fn is_packed(array: &Array) -> Result<bool> {
    Ok(array.host_memory()?.plain(array.range()).is_none())
}

#[test]
fn no_reader_unpacks_a_weight_and_each_gets_the_bits_that_plain_bytes_give() -> Result<()> {
    type Reader = fn(&mut Session, Tensor, Tensor) -> Result<Tensor>;
    let readers: [Reader; 6] = [
        |s, x, w| s.linear(x, w),
        |s, x, w| s.linear(x, w).and_then(|y| s.matmul(y, w)),
        |s, _, w| s.cast(w, DType::F32).and_then(|w| s.sum(w, &[0], false)),
        |s, x, w| s.slice(w, 0, 3..40).and_then(|part| s.linear(x, part)),
        |s, x, w| {
            s.reshape(w, &[35, 192]).and_then(|w| s.concat(&[x, x], 1).and_then(|x| s.linear(x, w)))
        },
        |s, x, w| s.linear(x, w).and_then(|y| s.cast(w, DType::F32).and_then(|w| s.matmul(y, w))),
    ];
    for (dtype, rows) in [(DType::F32, 1), (DType::F32, 9), (DType::F16, 2), (DType::Q8_0, 5)] {
        let (mut random, s) = (Random::new(3), &mut Session::new()?);
        let [x, values] = [rows, 70].map(|rows| Array::from_fn(&[rows, 96], |_| random.uniform()));
        let (x, values) = (s.bind(&x?, false)?, s.bind(&values?, false)?);
        let converted = s.cast(values, dtype)?;
        s.realize(converted).and(s.compute())?;
        let bytes = s.value(converted)?.bytes()?.to_vec();
        let array = Array::from_bytes(dtype, &[70, 96], &bytes)?;
        // Borrowed memory is never packed.
        let (plain, packed) = (s.weight(dtype, &[70, 96])?, s.bind(&array, false)?);
        s.place(plain, &crate::Buffer::sharing(Arc::new(bytes.clone())), 0)?;

        for reader in readers.iter().chain(&readers) {
            let roots = [reader(s, x, packed)?, reader(s, x, plain)?];
            s.plan(&roots).and_then(|plan| s.run(plan))?;
            assert_eq!(s.value(roots[0])?.to_vec::<f32>()?, s.value(roots[1])?.to_vec::<f32>()?);
            assert!(is_packed(&array)?, "{dtype}");
        }
        let reference = &mut Session::open("REF")?;
        let sum = reference.bind(&array, false).and_then(|w| readers[2](reference, w, w))?;
        reference.realize(sum).and(reference.compute())?;
        assert!(is_packed(&array)? && *array.bytes()? == bytes, "{dtype}");
    }
    Ok(())
}

#[test]
fn a_weight_used_both_ways_is_packed_until_a_plan_writes_it() -> Result<()> {
    let (s, array) = (&mut Session::new()?, Array::from_fn(&[3, 2], |i| i as f32)?);
    let (w, x) =
        (s.bind(&array, true)?, s.bind(&Array::from_slice(&[1, 2], &[1.0f32, 2.0])?, false)?);
    let both = s.linear(x, w).and_then(|y| s.matmul(y, w))?;
    s.realize(both).and(s.compute())?;
    assert_eq!((s.value(both)?.to_vec::<f32>()?, is_packed(&array)?), (vec![72.0, 96.0], true));

    let write = s.add(w, w).and_then(|twice| s.copy_into(w, twice))?;
    s.plan(&[write]).and_then(|plan| s.run(plan)).and(s.compute())?;
    assert_eq!((s.value(both)?.to_vec::<f32>()?, is_packed(&array)?), (vec![288.0, 384.0], false));
    Ok(())
}

#[test]
fn a_weight_is_packed_again_only_once_plans_have_stopped_writing_it() -> Result<()> {
    let (s, array) = (&mut Session::new()?, Array::from_fn(&[3, 2], |i| i as f32)?);
    let (w, x) = (s.bind(&array, true)?, s.bind(&Array::from_fn(&[1, 2], |_| 1.0f32)?, false)?);
    let (y, write) = (s.linear(x, w)?, s.neg(w).and_then(|negated| s.copy_into(w, negated))?);
    let (write, mut sign) = (s.realize(y).and(s.plan(&[write]))?, 1.0);
    for reads in [20, 20, 20, 40, 20, 40] {
        s.run(write)?;
        sign = -sign;
        for _ in 0..reads {
            s.compute()?;
            assert_eq!(s.value(y)?.to_vec::<f32>()?, [1.0, 5.0, 9.0].map(|sum| sign * sum));
        }
        assert_eq!(is_packed(&array)?, reads == 40);
    }
    Ok(())
}

#[test]
fn the_plain_copy_that_a_call_reads_does_not_outlive_it() -> Result<()> {
    let (s, array) = (&mut Session::new()?, Array::from_fn(&[64, 1024], |_| 1.0f32)?);
    let (w, x) = (s.bind(&array, false)?, s.weight(DType::F32, &[1, 1024])?);
    let (y, total) = (s.linear(x, w)?, s.sum(w, &[0, 1], false)?);
    let (sum, workspace) = (s.realize(y).and(s.function(&[], &[total]))?, super::Workspace::new());
    assert_eq!(s.call(&sum, &[], &workspace)?[0].to_vec::<f32>()?, [65536.0]);
    assert!(is_packed(&array)? && workspace.bytes() < array.nbytes() / 8);
    Ok(())
}
