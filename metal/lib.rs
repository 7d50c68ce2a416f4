//! wgpu under another name. The manifest says why.

pub use wgpu::*;
