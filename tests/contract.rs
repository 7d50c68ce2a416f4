//! A back end from outside the crate can use all that the built-in ones do.

mod common;

use std::any::Any;
use std::sync::{Arc, Mutex};

use bytemuck::{cast_slice, cast_slice_mut};
use common::*;
use tannin::backend::{
    self, Backend, Bindings, Fusion, Op, Operation, Packing, Plan, Preference, Program, Unary,
};
use tannin::{Array, BufferType, DType, Error, ErrorKind, Result, Session};

/// Keeps each byte twice, so its packed form is larger than the plain one.
#[derive(PartialEq)]
struct Doubled(usize);

impl Packing for Doubled {
    fn size(&self) -> usize {
        2 * self.0
    }

    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        packed[2 * offset..].chunks_mut(2).zip(data).for_each(|(pair, &byte)| pair.fill(byte));
    }

    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]) {
        data.iter_mut()
            .zip(packed[2 * offset..].chunks(2))
            .for_each(|(byte, pair)| *byte = pair[1]);
    }

    fn band(&self) -> usize {
        1
    }

    fn same_as(&self, other: &dyn Packing) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

/// One row times `[n, k]` weights, which it expands into its scratch, and then a ReLU.
struct Gemv;
struct Gemvs(Plan);

impl Gemvs {
    fn weight_bytes(&self, step: usize) -> usize {
        self.0.layout(self.0.steps()[step].operands()[1]).span()
    }
}

impl Backend for Gemv {
    fn supports(&self, operation: &Operation) -> bool {
        matches!(operation.op(), Op::MatMul { transposed: true, .. } | Op::Unary(Unary::Relu))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Epilogues
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Gemvs(plan)))
    }
}

impl Program for Gemvs {
    fn scratch_bytes(&self, step: usize, _packed: bool) -> usize {
        self.weight_bytes(step)
    }

    fn preference(&self, step: usize, operand: usize) -> Preference {
        match operand {
            1 => Preference::Packed(Arc::new(Doubled(self.weight_bytes(step)))),
            _ => Preference::Plain,
        }
    }

    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.0.steps().iter().enumerate().try_for_each(|(index, step)| {
            let stages = Vec::from_iter(step.stages().iter().map(|stage| *stage.op()));
            assert_eq!(stages, [Op::Unary(Unary::Relu)]);
            let preference = |operand| self.preference(index, operand);
            let memory = bindings.step_memory(step, preference)?;
            let weights = &mut memory.scratch[..self.weight_bytes(index)];
            assert_eq!(memory.reads[1].len(), 2 * weights.len());
            memory.packings[1].expect("it is packed").read(memory.reads[1], 0, weights);
            let x: &[f32] = cast_slice(memory.reads[0]);
            let out = memory.results[1].take().expect("the last result is stored");
            let rows = cast_slice::<u8, f32>(weights).chunks(x.len());
            for (y, row) in cast_slice_mut::<u8, f32>(out).iter_mut().zip(rows) {
                *y = row.iter().zip(x).map(|(w, x)| w * x).sum::<f32>().max(0.0);
            }
            Ok(())
        })
    }
}

#[test]
fn fusion_scratch_and_a_packed_form_of_its_own_size() -> Result<()> {
    backend::register("gemv", Gemv)?;
    let (s, weights) =
        (&mut Session::open("gemv")?, Array::from_slice(&[2, 2], &[1.0f32, 2.0, -3.0, 1.0])?);
    let (x, w) = (s.input(DType::F32, &[1, 2])?, s.bind(&weights, false)?);
    let (y, total) = (s.linear(x, w).and_then(|y| s.relu(y))?, s.sum(w, &[0], false)?);
    s.realize(y).and(s.upload(x, &[1.0f32, 2.0])).and(s.compute())?;
    assert_eq!(read(s, y), [5.0, 0.0]);

    // The CPU and the caller see through it, and leave it packed.
    weights.set_bytes(8, &3.0f32.to_ne_bytes())?;
    s.plan(&[total]).and_then(|plan| s.run(plan)).and(s.compute())?;
    assert_eq!((read(s, total), read(s, y)), (vec![4.0, 3.0], vec![5.0, 5.0]));
    assert_eq!(floats(&weights), [1.0, 2.0, 3.0, 1.0]);
    Ok(())
}

/// A device that negates only once it is waited for, and refuses to start on a 13.
struct Lazy(BufferType, Arc<Mutex<Vec<&'static str>>>);
struct Queued(Plan, Arc<Mutex<Vec<&'static str>>>);

impl Backend for Lazy {
    fn buffer_type(&self) -> BufferType {
        self.0.clone()
    }

    fn supports(&self, operation: &Operation) -> bool {
        *operation.op() == Op::Unary(Unary::Neg)
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Queued(plan, self.1.clone())))
    }
}

impl Program for Queued {
    fn run(&mut self, _: &mut Bindings) -> Result<()> {
        unreachable!("a session submits and waits")
    }

    fn submit(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.1.lock().unwrap().push("submit");
        match floats(&bindings.get(self.0.steps()[0].operands()[0])?).contains(&13.0) {
            true => Err(Error::new(ErrorKind::Backend, "unlucky")),
            false => Ok(()),
        }
    }

    fn wait(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.1.lock().unwrap().push("wait");
        self.0.steps().iter().try_for_each(|step| {
            let x = floats(&bindings.get(step.operands()[0])?);
            bindings.set(step.result(), &Array::from_fn(&[x.len()], |i| -x[i])?)
        })
    }
}

#[test]
fn each_submit_is_waited_for_before_its_results_are_used_and_even_after_an_error() -> Result<()> {
    let calls = Arc::new(Mutex::default());
    backend::register(
        "lazy",
        Lazy(BufferType::device(Arc::new(device::Card::default())), Arc::clone(&calls)),
    )?;
    let s = &mut Session::open("lazy")?;
    let x = s.input(DType::F32, &[2])?;
    let y = s.neg(x).and_then(|x| s.relu(x))?;
    s.realize(y).and(s.upload(x, &[1.0f32, -2.0])).and(s.compute())?;
    assert_eq!(read(s, y), [0.0, 2.0]);

    s.upload(x, &[13.0f32; 2])?;
    assert_refused(s.compute(), ErrorKind::Backend, &["unlucky"]);
    assert_eq!(*calls.lock().unwrap(), ["submit", "wait", "submit", "wait"]);
    Ok(())
}
