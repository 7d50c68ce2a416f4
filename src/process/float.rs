//! The thread's floating-point mode. A host may flush subnormals or change the rounding, on some
//! threads and not on others, and results would then depend on which thread did what.
#![allow(unsafe_code)]

/// Keeps this thread in IEEE's default mode, and puts the host's mode back when dropped.
pub(crate) struct StandardFloats {
    hosts: Option<register::Bits>,
}

impl StandardFloats {
    pub fn enter() -> Self {
        let hosts =
            Some(register::read()).filter(|mode| mode & register::CONTROL != register::DEFAULT);
        if hosts.is_some() {
            register::write(register::DEFAULT);
        }
        Self { hosts }
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        if let Some(mode) = self.hosts {
            register::write(mode);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// All of MXCSR but the flags that record past exceptions.
    pub const CONTROL: Bits = !0x3f;
    pub const DEFAULT: Bits = 0x1f80;

    pub fn read() -> Bits {
        let mut mode = 0;
        // SAFETY: it stores four bytes into `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Bits) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const CONTROL: Bits = !0;
    pub const DEFAULT: Bits = 0;

    pub fn read() -> Bits {
        let mode;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Bits) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// On other processors the host's mode is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = u32;
    pub const CONTROL: Bits = 0;
    pub const DEFAULT: Bits = 0;

    pub fn read() -> Bits {
        DEFAULT
    }

    pub fn write(_: Bits) {}
}
