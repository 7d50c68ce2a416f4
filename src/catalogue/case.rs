//! One line of the catalogue.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;

use super::compare::Tolerance;
use super::operand::Operand;
use crate::{DType, ErrorKind, GradOptions, Random, Result, Session, Tensor};

type Build = dyn Fn(&mut Session, &[Tensor]) -> Result<Vec<Tensor>>;

pub struct Case {
    line: &'static Location<'static>,
    /// What tells apart the cases that one line makes.
    note: String,
    pub operands: Vec<Operand>,
    /// From the operands to the roots.
    pub build: Box<Build>,
    pub tolerance: Tolerance,
    /// The kind of error that the compute must end in, and a phrase of its message.
    pub refusal: Option<(ErrorKind, &'static str)>,
}

impl Case {
    pub fn note(&mut self, note: impl fmt::Debug) -> &mut Self {
        self.note = format!(" {note:?}");
        self
    }

    pub fn within(&mut self, tolerance: Tolerance) -> &mut Self {
        self.tolerance = tolerance;
        self
    }

    pub fn fails(&mut self, kind: ErrorKind, phrase: &'static str) -> &mut Self {
        self.refusal = Some((kind, phrase));
        self
    }

    pub fn overflows(&mut self) -> &mut Self {
        self.fails(ErrorKind::DType, "int32")
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} of {:?}", self.line, self.note, self.operands)
    }
}

/// What the closure of a case returns.
pub trait Roots {
    fn into_vec(self) -> Vec<Tensor>;
}

impl Roots for Tensor {
    fn into_vec(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Roots for Vec<Tensor> {
    fn into_vec(self) -> Vec<Tensor> {
        self
    }
}

impl Roots for (Tensor, Tensor) {
    fn into_vec(self) -> Vec<Tensor> {
        vec![self.0, self.1]
    }
}

pub struct Cases(pub Vec<Case>);

impl Cases {
    pub fn of(family: impl FnOnce(&mut Self)) -> Self {
        let mut cases = Self(Vec::new());
        family(&mut cases);
        cases
    }

    /// Adds a case whose results may differ by rounding.
    #[track_caller]
    pub fn close<const N: usize, R: Roots>(
        &mut self,
        operands: [Operand; N],
        build: impl Fn(&mut Session, [Tensor; N]) -> Result<R> + 'static,
    ) -> &mut Case {
        let build = move |s: &mut Session, tensors: &[Tensor]| {
            build(s, std::array::from_fn(|i| tensors[i])).map(R::into_vec)
        };
        self.push(operands.into(), Box::new(build))
    }

    /// Adds a case whose results must have the reference's bits.
    #[track_caller]
    pub fn exact<const N: usize, R: Roots>(
        &mut self,
        operands: [Operand; N],
        build: impl Fn(&mut Session, [Tensor; N]) -> Result<R> + 'static,
    ) -> &mut Case {
        self.close(operands, build).within(Tolerance::Bits)
    }

    /// Adds the cases of `family`, but with other roots: the gradients of its first operands, as
    /// many as are `wanted`, from a random gradient of each of its roots.
    pub fn backward(&mut self, wanted: usize, family: impl FnOnce(&mut Self)) {
        self.0.extend(Self::of(family).0.into_iter().map(|case| {
            let forward = case.build;
            let build = move |s: &mut Session, x: &[Tensor]| {
                let mut gradients = Vec::new();
                for root in forward(s, x)? {
                    let (shape, mut random) = (s.shape(root)?, Random::new(9));
                    let values: Vec<_> = (0..shape.elements()).map(|_| random.normal()).collect();
                    let seed = s.weight(DType::F32, &shape)?;
                    s.upload(seed, &values)?;
                    gradients.extend(s.grad_with(
                        root,
                        &x[..wanted],
                        GradOptions::default().grad_output(seed),
                    )?);
                }
                Ok(gradients)
            };
            let tolerance = match case.tolerance {
                Tolerance::Nmse(most) => Tolerance::Nmse(most),
                _ => Tolerance::ROUNDING,
            };
            Case { build: Box::new(build), note: case.note + " backward", tolerance, ..case }
        }));
    }

    #[track_caller]
    fn push(&mut self, operands: Vec<Operand>, build: Box<Build>) -> &mut Case {
        let (line, note, tolerance) = (Location::caller(), String::new(), Tolerance::ROUNDING);
        self.0.push(Case { line, note, operands, build, tolerance, refusal: None });
        self.0.last_mut().expect("it was just added")
    }
}

impl Deref for Cases {
    type Target = [Case];

    fn deref(&self) -> &[Case] {
        &self.0
    }
}
