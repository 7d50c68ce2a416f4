//! A buffer that holds one copy of its tensor, either plain or packed for the GEMM.

use super::kernels::Cpu;
use super::kernels::gemm::{Matrix, PackedLayout};
use crate::backend::Buffer;
use crate::backend::host::{HostBuffer, InHostMemory};
use crate::error::Result;

pub struct CpuBuffer {
    cpu: Cpu,
    memory: HostBuffer,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Plain, and no plan has said what it needs.
    Undecided,
    Packed(PackedLayout),
    /// Plain for good, so that plans which disagree do not convert it back and forth.
    Plain,
}

impl CpuBuffer {
    pub fn zeroed(cpu: Cpu, bytes: usize) -> Result<Self> {
        Ok(Self { cpu, memory: HostBuffer::zeroed(bytes)?, layout: Layout::Undecided })
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.layout, Layout::Packed(_))
    }

    /// Suits the layout to a plan that only multiplies by this buffer as the `wanted` matrix, or,
    /// with `None`, to one that needs it plain.
    pub fn arrange(&mut self, wanted: Option<Matrix>) -> Result<()> {
        match (self.layout, wanted) {
            (Layout::Plain, _) => {}
            (Layout::Packed(layout), Some(matrix)) if layout.matrix == matrix => {}
            (Layout::Packed(layout), _) => {
                let mut plain = HostBuffer::zeroed(self.len())?;
                layout.read(self.memory.bytes(), 0, plain.bytes_mut());
                (self.memory, self.layout) = (plain, Layout::Plain);
            }
            (Layout::Undecided, _) => {
                // The GEMM takes plain weights too, so a failure to pack only costs speed.
                self.layout = (wanted.and_then(|matrix| self.pack(matrix)))
                    .map_or(Layout::Plain, Layout::Packed);
            }
        }
        Ok(())
    }

    fn pack(&mut self, matrix: Matrix) -> Option<PackedLayout> {
        let layout = PackedLayout::new(self.cpu.isa, matrix);
        let mut packed = HostBuffer::zeroed(layout.bytes()).ok()?;
        layout.write(self.cpu, packed.bytes_mut(), 0, self.memory.bytes());
        self.memory = packed;
        Some(layout)
    }
}

impl Buffer for CpuBuffer {
    fn len(&self) -> usize {
        match self.layout {
            Layout::Packed(layout) => layout.matrix.len() * size_of::<f32>(),
            _ => self.memory.len(),
        }
    }

    fn capacity(&self) -> usize {
        self.memory.capacity()
    }

    fn recycle(&mut self, bytes: usize) {
        self.memory.recycle(bytes);
        self.layout = Layout::Undecided;
    }

    fn zero(&mut self) -> Result<()> {
        self.memory.zero()
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let Layout::Packed(layout) = self.layout else {
            self.cpu.copy(data, &mut self.memory.bytes_mut()[offset..][..data.len()]);
            return Ok(());
        };
        layout.write(self.cpu, self.memory.bytes_mut(), offset, data);
        Ok(())
    }

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let Layout::Packed(layout) = self.layout else {
            self.cpu.copy(&self.memory.bytes()[offset..][..data.len()], data);
            return Ok(());
        };
        layout.read(self.memory.bytes(), offset, data);
        Ok(())
    }

    fn as_host(&self) -> Option<&[u8]> {
        (!self.is_packed()).then(|| self.memory.bytes())
    }
}

impl InHostMemory for CpuBuffer {
    fn memory(&self) -> &HostBuffer {
        &self.memory
    }

    fn memory_mut(&mut self) -> &mut HostBuffer {
        &mut self.memory
    }
}
