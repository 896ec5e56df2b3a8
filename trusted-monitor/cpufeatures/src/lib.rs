//! Tells the cryptography crates what the processor can do, without executing CPUID.
//!
//! They ask through the `cpufeatures` crate, which this one replaces in guest builds: under SEV-SNP
//! that instruction raises #VC, and the answer would be the host's. Here the cipher code is fixed
//! when the guest is built. Only the choice between two constant-time forms of SHA-256 is left to
//! the CPUID page, because emulators lack the SHA extensions.
#![no_std]

unsafe extern "Rust" {
    /// Defined by `hushfire-freestanding`, on which a replacement crate cannot depend.
    pub safe fn cpuid_page_has_sha() -> bool;
}

/// Whether to use one feature. A feature that is not listed here stops the build.
#[doc(hidden)]
#[macro_export]
#[rustfmt::skip]
macro_rules! has {
    ("sha") => { $crate::cpuid_page_has_sha() };
    // Every processor with SEV-SNP has these.
    ("sse4.1") => { true };
    ("aes") => { true };
    ("pclmulqdq") => { true };
    ("avx") => { true };
    ("avx2") => { true };
    ("bmi1") => { true };
    ("bmi2") => { true };
    // XCR0 leaves AVX-512 off, and many hosts that simulate lack VAES.
    ("vaes") => { false };
    ("avx512f") => { false };
}

/// Defines a module that says whether all the features may be used.
#[macro_export]
macro_rules! new {
    ($module:ident, $($feature:tt),+ $(,)?) => {
        #[allow(dead_code)]
        mod $module {
            #[derive(Clone, Copy, Debug)]
            pub struct InitToken;

            impl InitToken {
                pub fn init() -> Self {
                    Self
                }

                pub fn init_get() -> (Self, bool) {
                    (Self, get())
                }

                pub fn get(&self) -> bool {
                    get()
                }
            }

            pub fn init() -> InitToken {
                InitToken
            }

            pub fn init_get() -> (InitToken, bool) {
                InitToken::init_get()
            }

            #[inline]
            pub fn get() -> bool {
                $($crate::has!($feature))&&+
            }
        }
    };
}
