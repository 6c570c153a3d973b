//! The instruction set that the kernels run on. It decides their speed and nothing else.

use anyhow::{Result, bail};
use fearless_simd::{Fallback, Level};

#[derive(Clone, Copy, Debug)]
pub enum Isa {
    Scalar(Fallback),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
}

/// The values of `LOCKSTEP_SIMD`, from narrowest to widest.
const NAMES: [&str; 4] = ["scalar", "neon", "avx2", "avx512"];

impl Isa {
    /// What this processor has, narrowest first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        let mut found = vec![Self::Scalar(Fallback::new())];
        #[cfg(target_arch = "aarch64")]
        found.extend(level.as_neon().map(Self::Neon));
        #[cfg(target_arch = "x86_64")]
        found.extend(level.as_avx2().map(Self::Avx2).into_iter().chain(level.as_avx512().map(Self::Avx512)));
        found
    }

    /// The widest available set that `LOCKSTEP_SIMD` allows.
    pub fn detect() -> Result<Self> {
        let cap = std::env::var("LOCKSTEP_SIMD").unwrap_or_default().to_lowercase();
        let allowed = match NAMES.iter().position(|name| *name == cap) {
            Some(widest) => &NAMES[..=widest],
            None if cap.is_empty() => &NAMES[..],
            None => bail!("LOCKSTEP_SIMD is {cap:?}; unset it, or choose from {}", NAMES.join(", ")),
        };
        Ok(Self::available().into_iter().rfind(|isa| allowed.contains(&isa.name())).expect("scalar is always allowed"))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar(_) => "scalar",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
        }
    }
}

/// Compiles `$body` once for each instruction set and runs the one for `$isa`. Whatever the body calls with the token
/// must be `#[inline(always)]`, or it is compiled without the set's instructions.
macro_rules! vectorized {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            Isa::Scalar($simd) => vectorized!($simd, $body),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($simd) => vectorized!($simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => vectorized!($simd, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($simd) => vectorized!($simd, $body),
        }
    };
    ($simd:ident, $body:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
pub(super) use vectorized;
