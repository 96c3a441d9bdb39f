//! Makes this package's binary the flat image of the guests that its features name, of the
//! self-test, or of the benchmark.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let images = [cfg!(feature = "guests"), cfg!(feature = "selftest"), cfg!(feature = "bench")];
    if images.into_iter().filter(|&wanted| wanted).count() > 1 {
        println!("cargo::error=`selftest` and `bench` are images of their own, and take no guest");
        println!("cargo::error=build with one of those features alone, or leave it out");
    } else {
        #[cfg(feature = "guests")]
        hardtack_bake::build_script::link_on("images/appliance.toml", "images/host");
        #[cfg(feature = "selftest")]
        hardtack_bake::build_script::link_host("images/selftest");
        #[cfg(feature = "bench")]
        link_bench();
    }
}

#[cfg(feature = "bench")]
fn link_bench() {
    println!("cargo::rerun-if-changed=images/bench");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    let assembled = std::process::Command::new("images/bench/assemble.sh").arg(&out).status();
    if assembled.is_ok_and(|status| status.success()) {
        hardtack_bake::build_script::link_on(out.join("appliance.toml"), "images/host");
    } else {
        println!("cargo::error=images/bench/assemble.sh failed: install binutils 2.39 or later");
    }
}
