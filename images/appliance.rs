//! With a guest's feature or `selftest` on, `build.rs` has the linker output the flat image in
//! place of this program.

#![cfg_attr(any(feature = "guests", feature = "selftest"), no_main)]

#[cfg(not(any(feature = "guests", feature = "selftest")))]
fn main() -> std::process::ExitCode {
    eprintln!(
        "This is no image: it was built with no guest. Pick some of alpine, debian and busybox:\n\
         \n    cargo hardtack fetch --guests alpine,debian\
         \n    cargo build --features alpine,debian\n\
         \nOr build the self-test, which needs no guest:\n\
         \n    cargo build --features selftest"
    );
    std::process::ExitCode::FAILURE
}
