//! What a write may be aimed at.

use super::{Graph, NodeId, Op, Operands, Source, Window};
use crate::error::{Result, ensure};

impl Graph {
    /// The window of the first target of `op`, if all its targets can be written.
    pub(super) fn written_window(&self, op: &Op, operands: &[NodeId]) -> Result<Window> {
        let mut windows = Operands::<Window>::new();
        for &target in &operands[..op.targets()] {
            let window = self.writable_window(target)?;
            let is_apart = windows.iter().all(|other| other.base != window.base);
            let takes_strides =
                matches!(op, Op::CopyInto | Op::SetRows) && !window.layout.dtype().is_quantized();
            ensure!(
                takes_strides || (is_apart && window.layout.is_dense()),
                Argument,
                "{} is a strided view, or is given twice; give a weight of its own",
                self[target].label()
            );
            windows.push(window);
        }
        Ok(windows[0])
    }

    /// The window of `target`, if a write to it would land where the caller expects.
    pub fn writable_window(&self, target: NodeId) -> Result<Window> {
        let (window, label) = (self.window(target)?, self[target].label());
        let base = &self[window.base];
        ensure!(
            !window.layout.repeats(),
            Argument,
            "{label} is broadcast, so its values share memory; write to what it repeats"
        );
        ensure!(
            !window.layout.overlaps(),
            Argument,
            "the rows of {label} overlap; give it a stride of at least a row"
        );
        ensure!(
            !matches!(base.source, Source::View(..)),
            Argument,
            "{} had to copy its values, so a write to it would be lost; reshape the source instead",
            base.label()
        );
        ensure!(
            !matches!(base.source, Source::Stored(_)),
            Argument,
            "{} is another plan's result, and cannot be written; write an input or a weight",
            base.label()
        );
        Ok(window)
    }
}
