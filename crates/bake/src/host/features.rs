//! The Cargo features of the `hardtack` crate: those that an appliance needs, and those that a
//! built host has.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::Deserialize;

/// A host embeds this string, then its comma-separated features, then a NUL.
const MARKER: &[u8] = b"hardtack features: ";
/// In a package's own default features, this leaves the choice to the builder.
const DEFAULT_FEATURES: &str = "hardtack/default";

pub type Features = BTreeSet<&'static str>;

/// The features of the flat `host`, or `None` if it does not list them.
pub fn of_host(host: &[u8]) -> Option<Vec<&str>> {
    let start = host.windows(MARKER.len()).position(|window| window == MARKER)? + MARKER.len();
    let list = host[start..].split(|&byte| byte == 0).next()?;
    Some(str::from_utf8(list).ok()?.split(',').filter(|&name| name != "default").collect())
}

#[derive(Deserialize)]
struct Manifest {
    features: DefaultFeatures,
}

#[derive(Deserialize)]
struct DefaultFeatures {
    default: Vec<String>,
}

/// Cargo's arguments for building the package of `manifest` with only the `wanted` features of
/// `hardtack`. There are none for a package that makes its own choice.
pub fn arguments(manifest: &Path, wanted: &Features) -> Vec<String> {
    // If the manifest cannot be read, Cargo will report why.
    let read = || toml::from_str::<Manifest>(&fs::read_to_string(manifest).ok()?).ok();
    let mut features = read().map(|manifest| manifest.features.default).unwrap_or_default();
    if features.extract_if(.., |feature| feature == DEFAULT_FEATURES).count() == 0 {
        return Vec::new();
    }
    features.extend(wanted.iter().map(|feature| format!("hardtack/{feature}")));
    vec!["--no-default-features".into(), format!("--features={}", features.join(","))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_package_that_asks_has_its_features_chosen() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let chosen = |text| {
            fs::write(&file, text).unwrap();
            arguments(file.path(), &["svm", "network"].into()).join(" ")
        };
        assert_eq!(
            chosen("[features]\ndefault = ['own', 'hardtack/default']"),
            "--no-default-features --features=own,hardtack/network,hardtack/svm"
        );
        assert_eq!(chosen("[features]\ndefault = ['own']"), "");
        assert_eq!(chosen("[package]"), "");
    }

    #[test]
    fn a_host_names_its_features() {
        assert_eq!(of_host(b"..hardtack features: default,svm,vmx\0.."), Some(vec!["svm", "vmx"]));
        assert_eq!(of_host(b"silent"), None);
    }
}
