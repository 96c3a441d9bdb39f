//! Makes this package's binary the flat image of the guests that its features name, or of the
//! self-test.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(any(feature = "guests", feature = "selftest"))]
    link();
}

#[cfg(any(feature = "guests", feature = "selftest"))]
fn link() {
    use hardtack_bake::build_script::{link_host, link_image};

    let linked = if !cfg!(feature = "selftest") {
        let features = std::env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        let guests = features.split(',').filter(|&name| name != "guests").map(String::from);
        let (file, host) = ("images/appliance.toml".as_ref(), "images/host/Cargo.toml".as_ref());
        link_image(file, &Vec::from_iter(guests), host)
    } else if cfg!(feature = "guests") {
        println!("cargo::error=the self-test is an image of its own, and takes no guest");
        println!("cargo::error=build with `--features selftest` alone, or leave it out");
        return;
    } else {
        link_host("images/selftest/Cargo.toml".as_ref())
    };
    if let Err(error) = linked {
        println!("cargo::error={error}");
        println!("cargo::error={}", error.remedy());
    }
}
