//! Ops on truth values. They give bool, and broadcast as NumPy does.

use crate::error::{Result, ensure};
use crate::graph::{Binary, Op};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

impl Session {
    /// Whether both of two bools are true.
    pub fn logical_and(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.logical("logical_and", Binary::Minimum, [a, b])
    }

    /// Whether either of two bools is true.
    pub fn logical_or(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.logical("logical_or", Binary::Maximum, [a, b])
    }

    /// Whether just one of two bools is true.
    pub fn logical_xor(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.logical("logical_xor", Binary::Ne, [a, b])
    }

    /// Whether a bool is false.
    pub fn logical_not(&mut self, x: Tensor) -> Result<Tensor> {
        self.check_bool(x).map_err(|error| error.within("logical_not"))?;
        self.compare_with_zero(Binary::Eq, x)
    }

    /// Whether any value is true or not 0, which none of no values is. The arguments are those of
    /// [`sum`](Self::sum).
    pub fn any(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.count_against_zero(Binary::Ne, x, axes, keep).map_err(|error| error.within("any"))
    }

    /// Whether every value is true or not 0, which all of no values are. The arguments are those of
    /// [`sum`](Self::sum).
    pub fn all(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.count_against_zero(Binary::Eq, x, axes, keep).map_err(|error| error.within("all"))
    }

    /// Counts the values that stand in `relation` to 0, and asks the same of the count.
    fn count_against_zero(
        &mut self,
        relation: Binary,
        x: Tensor,
        axes: &[isize],
        keep: bool,
    ) -> Result<Tensor> {
        self.atomically(|s| {
            // A count in int32 could overflow.
            let ones = s.compare_with_zero(relation, x).and_then(|x| s.cast(x, DType::F32))?;
            s.sum(ones, axes, keep).and_then(|count| s.compare_with_zero(relation, count))
        })
    }

    fn compare_with_zero(&mut self, relation: Binary, x: Tensor) -> Result<Tensor> {
        self.node(x)?;
        self.scalar(0).and_then(|zero| self.apply(Op::Binary(relation), [x, zero]))
    }

    fn logical(&mut self, name: &str, op: Binary, operands: [Tensor; 2]) -> Result<Tensor> {
        let checked = operands.iter().try_for_each(|&x| self.check_bool(x));
        checked.and_then(|()| self.apply(Op::Binary(op), operands)).map_err(|e| e.within(name))
    }

    /// On integers, other libraries' `&` and `~` work bit by bit, so neither meaning is assumed.
    fn check_bool(&mut self, x: Tensor) -> Result<()> {
        let (dtype, label) = (self.dtype(x)?, self.graph[self.node(x)?].label());
        ensure!(
            dtype == DType::Bool,
            DType,
            "{label} holds {dtype}; compare it, or cast it to bool"
        );
        Ok(())
    }
}
