//! A thread's floating-point environment.
//!
//! That is its *mode* (rounding, flush-to-zero, and which exceptions trap) and its *flags* (which exceptions have
//! occurred). The registers are read directly: C's `fegetenv` would cost more than an empty op does.

use registers::{DEFAULT, FLAGS};

/// The mode and the flags, in one word that fits an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Environment(pub u64);

impl Environment {
    /// This thread's.
    #[inline]
    pub fn current() -> Self {
        Self(registers::read())
    }

    /// Makes it this thread's, and returns the one that it replaces.
    #[inline]
    pub fn install(self) -> Self {
        let earlier = Self::current();
        if earlier != self {
            registers::write(earlier.0, self.0);
        }
        earlier
    }

    /// The same mode, with no flag set.
    #[inline]
    #[must_use]
    pub fn mode(self) -> Self {
        Self(self.0 & !FLAGS)
    }

    /// The flags alone, as bits for [`Environment::raising`].
    #[inline]
    pub fn flags(self) -> u64 {
        self.0 & FLAGS
    }

    /// The same, with more flags set.
    #[inline]
    #[must_use]
    pub fn raising(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    /// The same flags in the mode that a program starts with: rounding to nearest, with subnormals, and without traps.
    #[inline]
    #[must_use]
    pub fn in_default_mode(self) -> Self {
        Self(DEFAULT | self.flags())
    }

    /// The same, except that no exception traps.
    #[inline]
    #[must_use]
    pub fn without_traps(self) -> Self {
        Self(self.0 & !registers::TRAPS | DEFAULT & registers::TRAPS)
    }
}

/// The word holds MXCSR, then the control word of the x87 unit, which does `long double`, and then that unit's flags.
#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;

    const fn word(sse: u32, control: u16, status: u16) -> u64 {
        sse as u64 | (control as u64) << 32 | (status as u64) << 48
    }

    /// A bit for each of the six exceptions.
    const ALL: u16 = 0x3f;
    pub const DEFAULT: u64 = word(0x1f80, 0x037f, 0);
    pub const FLAGS: u64 = word(ALL as u32, 0, ALL);
    pub const TRAPS: u64 = word((ALL as u32) << 7, ALL, 0);

    #[inline]
    pub fn read() -> u64 {
        let (mut sse, mut control, status): (u32, u16, u16);
        (sse, control) = (0, 0);
        // SAFETY: it writes only to the two variables and to `ax`.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", "fnstsw ax", in(reg) &mut sse, in(reg) &mut control, out("ax") status,
                 options(nostack, preserves_flags));
        }
        word(sse, control, status & ALL)
    }

    pub fn write(old: u64, new: u64) {
        let sse = new as u32;
        // SAFETY: its reserved bits are as they were read. Khumbu computes with floats only in the default mode.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &sse, options(nostack, readonly)) };
        if old >> 32 != new >> 32 {
            // The x87 flags can only be set along with the unit's whole state, which starts with the two words.
            let mut state = [0u32; 7];
            // SAFETY: the state has 28 bytes.
            unsafe { asm!("fnstenv [{}]", in(reg) &mut state, options(nostack)) };
            state[0] = ((new >> 32) as u16).into();
            state[1] = state[1] & !0x80ff | (new >> 48) as u32;
            // SAFETY: as for MXCSR.
            unsafe { asm!("fldenv [{}]", in(reg) &state, options(nostack, readonly)) };
        }
    }
}

/// The word holds FPCR, and then FPSR.
#[cfg(target_arch = "aarch64")]
mod registers {
    use std::arch::asm;

    pub const DEFAULT: u64 = 0;
    pub const FLAGS: u64 = 0xffff_ffff << 32;
    pub const TRAPS: u64 = 0x9f00;

    #[inline]
    pub fn read() -> u64 {
        let (control, status): (u64, u64);
        // SAFETY: it only reads two registers.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status, options(nostack)) };
        control | status << 32
    }

    pub fn write(_old: u64, new: u64) {
        // SAFETY: their reserved bits are as they were read. Khumbu computes with floats only in the default mode.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) new & !FLAGS, in(reg) new >> 32, options(nostack)) };
    }
}

/// On other processors, each thread's environment is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod registers {
    pub const DEFAULT: u64 = 0;
    pub const FLAGS: u64 = 0;
    pub const TRAPS: u64 = 0;

    pub fn read() -> u64 {
        0
    }

    pub fn write(_old: u64, _new: u64) {}
}
