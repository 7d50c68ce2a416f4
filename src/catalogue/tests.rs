//! The catalogue on the CPU, and tests of the catalogue itself.

use std::sync::atomic::{AtomicU32, Ordering};

use super::operand::{NAN, floats};
use super::*;
use crate::Result;
use crate::backend::cpu::Cpu;
use crate::backend::{
    Binary, Bindings, Op, Operation, Plan, Pooling, Program, Reduction, Step, Unary,
};

pub fn check_cpu(family: fn(&mut Cases)) {
    let variants: Vec<_> = Cpu::variants().collect();
    let by_isa = variants.chunk_by(|a, b| a.isa.name() == b.isa.name());
    let twins = |cpus: &[Cpu]| cpus.iter().map(|&cpu| Arc::new(cpu) as _).collect();
    check(family, &by_isa.map(twins).collect::<Vec<_>>());
}

#[test]
fn a_device_that_leaves_half_of_its_work_to_the_cpu_matches_the_reference() {
    let supports = |operation: &Operation| operation.to_string().len().is_multiple_of(2);
    check_backend(cases::all, Arc::new(device::TestDevice::supporting(supports)));
}

macro_rules! families {
    ($($family:ident: $test:ident,)*) => {$(
        #[test]
        fn $test() {
            check_cpu(cases::$family::cases);
        }
    )*};
}

families! {
    attention: attention_ops_match_the_reference,
    chain: chains_match_the_reference,
    conv: conv_ops_match_the_reference,
    decoding: the_ops_of_decoding_match_the_reference,
    elementwise: elementwise_ops_match_the_reference,
    indexing: indexing_ops_match_the_reference,
    linalg: linalg_ops_match_the_reference,
    loss: losses_match_the_reference,
    norm: norm_ops_match_the_reference,
    projection: projections_match_the_reference,
    quant: quantized_ops_match_the_reference,
    reduce: reduce_ops_match_the_reference,
    routed: routed_products_match_the_reference,
    shape: shape_ops_match_the_reference,
    update: updates_match_the_reference,
}

#[test]
fn joining_ops_to_a_projection_or_a_chain_changes_no_bit_and_no_error() {
    for cpu in Cpu::variants() {
        check_fusion(cases::projection::cases, Arc::new(cpu));
        check_fusion(cases::chain::cases, Arc::new(cpu));
    }
}

#[test]
fn every_op_has_a_case() {
    let cases = Cases::of(cases::all);
    let computed = cases.iter().filter(|case| case.refusal.is_none());
    let ops: Vec<_> =
        computed.flat_map(|case| Trial::new(case).ops(Arc::new(Reference)).unwrap()).collect();

    // The match makes the compiler ask for a new variant here, and then the test asks for a case.
    macro_rules! require {
        ($($variant:ident)*) => {
            let _ = |op: Op| match op { $(Op::$variant { .. } => {})* };
            $(
                let has_case = ops.iter().any(|op| matches!(op, Op::$variant { .. }));
                assert!(has_case, "{} has no case", stringify!($variant));
            )*
        };
    }
    require! {
        Constant Unary Binary Where MatMul Reduce TopK Argsort Softmax CausalMask Norm Rope
        Attention GetRows TakeAlong IndexAdd Concat Cast Im2col Conv Pool CopyInto SetRows
        CrossEntropy Dropout Random Advance SumSquares CrossEntropyBackward NormBackward
        AttentionBackward PoolBackward SliceAdd ScatterAlong Col2im Sgd AdamW Adam RmsProp
        Divmod RoutedLinear RoutedLinearBackward Scan PutAlong RandInt Check
    }
    let names = (Unary::ALL.iter().map(|op| op.name()))
        .chain(Binary::ALL.iter().map(|op| op.name()))
        .chain(Reduction::ALL.iter().map(|op| op.name()))
        .chain(Pooling::ALL.iter().map(|op| op.name()));
    for name in names {
        assert!(ops.iter().any(|op| op.name() == name), "{name} has no case");
    }
}

/// Spoils the memory of a step that has run.
type Fault = fn(&mut Bindings, &Step) -> Result<()>;

/// The reference, with a fault.
struct Faulty(Fault);

struct FaultyProgram(Box<dyn Program>, Plan, Fault);

impl Backend for Faulty {
    fn supports(&self, _: &Operation) -> bool {
        true
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(FaultyProgram(Reference.compile(plan.clone())?, plan, self.0)))
    }
}

impl Program for FaultyProgram {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.0.run(bindings)?;
        self.2(bindings, &self.1.steps()[0])
    }
}

/// Changes the float that lies `index` floats from the start of a step's result.
fn tamper(b: &mut Bindings, step: &Step, index: isize, change: fn(f32) -> f32) -> Result<()> {
    let (memory, start) = b.memory_mut(step.result())?;
    let (at, mut bytes) = (start.wrapping_add_signed(4 * index), [0; 4]);
    memory.get(at, &mut bytes)?;
    memory.set(at, &change(f32::from_ne_bytes(bytes)).to_ne_bytes())
}

#[test]
fn each_kind_of_planted_fault_is_found() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    fn drift(x: f32) -> f32 {
        f32::from_bits(x.to_bits() + RUNS.fetch_add(1, Ordering::Relaxed))
    }
    let cases = Cases::of(|c| _ = c.close([floats(&[100]).with(9, NAN)], |s, [x]| s.exp(x)));
    let faults: [(Fault, &str); 7] = [
        (|b, step| tamper(b, step, 50, |x| x + 1e-3), "at worst, value 50"),
        (|b, step| tamper(b, step, 99, |_| f32::NAN), "value 99 is NaN"),
        (|b, step| tamper(b, step, 9, |_| 0.0), "not NaN"),
        (|b, step| tamper(b, step, -1, |_| 0.0), "outside a result"),
        (|b, step| tamper(b, step, 100, |_| 0.0), "outside a result"),
        (|b, step| tamper(b, step, 0, drift), "a second run"),
        (|b, step| tamper(b, step, 0, |x| x.next_up()), "the bits are not those of"),
    ];
    let found = |fault| failure(&cases[0], &[vec![Arc::new(Reference), Arc::new(Faulty(fault))]]);
    assert_eq!(found(|_, _| Ok(())), None);
    for (fault, phrase) in faults {
        let report = found(fault).unwrap_or_default();
        assert!(report.contains(phrase) && report.contains(file!()), "`{report}` lacks `{phrase}`");
    }
}

#[test]
fn a_write_beside_its_target_is_found() {
    let operands = [floats(&[8]), floats(&[8])];
    let cases = Cases::of(|c| _ = c.exact(operands, |s, [to, from]| s.copy_into(to, from)));
    let overrun = Faulty(|b, step| tamper(b, step, 8, |_| 0.0));
    let report = failure(&cases[0], &[vec![Arc::new(overrun)]]).unwrap_or_default();
    assert!(report.contains("the operands and their guards"), "{report}");
}
