//! Models as they are written on paper: values with methods and operators, and layers.
//!
//! A [`Graph`] borrows a session, and its [`Var`]s add ops to that. An op that is refused gives a
//! `Var` that carries the error, and so does every op on that, so a model needs no `?`. Weights are
//! [`Array`](crate::Array)s, which any number of sessions can share.
//!
//! ```
//! use tannin::nn::{Graph, Linear, Module, RmsNorm, Var};
//! use tannin::{Array, DType, Random, Session, Workspace};
//!
//! struct Block {
//!     norm: RmsNorm,
//!     up: Linear,
//!     down: Linear,
//! }
//!
//! impl Block {
//!     fn forward<'g>(&self, x: &Var<'g>) -> Var<'g> {
//!         x + self.down.forward(&self.up.forward(&self.norm.forward(x)).gelu()) * 0.5
//!     }
//! }
//!
//! let random = &mut Random::new(1);
//! let (up, down) = (Linear::new(8, 32, random)?, Linear::new(32, 8, random)?);
//! let block = Block { norm: RmsNorm::new(8)?, up, down };
//!
//! let mut session = Session::new()?;
//! let graph = Graph::new(&mut session);
//! let x = graph.input(DType::F32, &[1, 8]);
//! let function = graph.function(&[&x], &[&block.forward(&x)])?;
//!
//! let batch = Array::from_fn(&[3, 8], |_| random.normal())?;
//! let results = session.call(&function, &[batch], &Workspace::default())?;
//! assert_eq!(*results[0].shape(), [3, 8]);
//! # Ok::<(), tannin::Error>(())
//! ```

mod graph;
mod layers;
mod operators;
mod ops;
mod var;

pub use graph::Graph;
pub use layers::{Embedding, LayerNorm, Linear, Module, RmsNorm};
pub use var::{NONE, Operand, OptionalOperand, Var};
