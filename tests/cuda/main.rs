//! The CUDA back end from outside. `make test-cuda` gives these a device, and
//! `make test-emulated` the stand-in for one.
#![cfg(all(feature = "cuda", feature = "toy"))]

mod c_calls;
#[path = "../common/mod.rs"]
mod common;
mod device;
mod failures;
mod standin;
mod traffic;

use tannin::{DType, Result, Session, Tensor};

/// Three steps from `gelu(x wᵀ)`, realized: enough steps to be worth a graph.
struct Layer {
    session: Session,
    x: Tensor,
    y: Tensor,
}

impl Layer {
    fn on(backend: &str) -> Result<Self> {
        let mut session = Session::open(backend)?;
        let s = &mut session;
        let (x, w) = (s.input(DType::F32, &[5, 96])?, common::llama::weight(s, &[70, 96], 1)?);
        let y = s.linear(x, w).and_then(|y| s.gelu(y))?;
        let y = s.softmax(y, -1).and_then(|shares| s.sub(shares, y))?;
        s.realize(y).map(|()| Self { session, x, y })
    }

    fn run(&mut self, rows: usize, seed: u64) -> Result<Vec<f32>> {
        let (s, mut y) = (&mut self.session, vec![0.0; rows * 70]);
        s.resize(self.x, &[rows, 96])?;
        s.assign(self.x, &common::random(&[rows, 96], seed))?;
        s.compute().and_then(|()| s.download(self.y, &mut y)).map(|()| y)
    }

    /// Runs it, and compares with the reference back end.
    fn check(&mut self, rows: usize, seed: u64) -> Result<()> {
        common::assert_close(&self.run(rows, seed)?, &Self::on("REF")?.run(rows, seed)?, 1e-5);
        Ok(())
    }
}
