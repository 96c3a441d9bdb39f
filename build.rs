//! Makes this package's binary the flat image of the guests that its features name.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "guests")]
    {
        let features = std::env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        let guests = features.split(',').filter(|&name| name != "guests").map(String::from);
        let (file, host) = ("images/appliance.toml".as_ref(), "images/host/Cargo.toml".as_ref());
        let linked = hardtack_bake::build_script::link_image(file, &Vec::from_iter(guests), host);
        if let Err(error) = linked {
            println!("cargo::error={error}");
            println!("cargo::error={}", error.remedy());
        }
    }
}
