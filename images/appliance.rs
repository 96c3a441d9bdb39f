//! With a guest's feature on, `build.rs` has the linker output the flat image in place of this
//! program.

#![cfg_attr(feature = "guests", no_main)]

#[cfg(not(feature = "guests"))]
fn main() -> std::process::ExitCode {
    eprintln!(
        "This is no image: it was built with no guest. Pick some of alpine, debian and busybox:\n\
         \n    cargo hardtack fetch --guests alpine,debian\
         \n    cargo build --features alpine,debian"
    );
    std::process::ExitCode::FAILURE
}
