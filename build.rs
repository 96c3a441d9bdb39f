//! Makes this package's binary the flat image of the guests that its features name, or of the
//! self-test.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(all(feature = "guests", not(feature = "selftest")))]
    hardtack_bake::build_script::link_on("images/appliance.toml", "images/host");
    #[cfg(all(feature = "selftest", not(feature = "guests")))]
    hardtack_bake::build_script::link_host("images/selftest");
    if cfg!(all(feature = "guests", feature = "selftest")) {
        println!("cargo::error=the self-test is an image of its own, and takes no guest");
        println!("cargo::error=build with `--features selftest` alone, or leave it out");
    }
}
