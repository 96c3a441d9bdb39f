//! Layouts and archives, and the image that is chosen from them.

use std::fs;
use std::time::Duration;

use hardtack_oci::{Digest, Healthcheck, Image, Lock, RunConfig, Source, Store};
use serde_json::{Value, json};

use super::support::*;

/// An image whose one file is `/NAME`.
fn named(work: &Work, name: &str, keys: Value) -> Value {
    work.image(&[tar(&[file(name, "data")])], keys)
}

fn on(mut descriptor: Value, os: &str, architecture: &str, variant: Option<&str>) -> Value {
    descriptor["platform"] = json!({ "os": os, "architecture": architecture, "variant": variant });
    descriptor
}

#[test]
fn every_kind_of_archive_gives_the_layouts_bytes() {
    let repeated = tar(&[file("a", "1")]);
    let work =
        Work::with_layers(&[repeated.clone(), tar(&[file("a", "2"), file("b", "")]), repeated]);
    work.flatten("oci:image");
    let expected = work.root();
    work.sh(
        r#"skopeo --insecure-policy copy -q oci:image oci-archive:oci.tar:v1
        skopeo --insecure-policy copy -q oci:image docker-archive:docker.tar:web:v1
        gzip -k oci.tar docker.tar

        # Before Docker 25, each layer was in a folder of its own, or was a link.
        mkdir old; tar -xf docker.tar -C old; cd old; chmod u+w manifest.json
        n=0; for layer in $(jq -r '.[0].Layers[]' manifest.json); do
            mkdir $n; ln -s ../$layer $n/layer.tar; n=$((n + 1))
        done
        jq '.[0].Layers = ["0/layer.tar", "1/layer.tar", "2/layer.tar"]' <<<$(<manifest.json) >manifest.json
        tar -cf ../old.tar .; cd ..

        # Since then, it is a layout too, and the layers may be compressed.
        mkdir new; tar -xf oci.tar -C new; cd new
        jq 'def path: "blobs/" + (.digest | sub(":"; "/"));
            [{Config: .config | path, RepoTags: null, Layers: [.layers[] | path]}]' \
            blobs/$(jq -r '.manifests[0].digest' index.json | tr : /) >manifest.json
        tar -cf ../new.tar *"#,
    );
    for source in [
        "oci-archive:oci.tar",
        "oci-archive:oci.tar.gz:v1",
        "oci-archive:new.tar",
        "docker-archive:docker.tar:web:v1",
        "docker-archive:docker.tar.gz:v1",
        "docker-archive:old.tar",
        "docker-archive:new.tar",
    ] {
        work.flatten(source);
        assert!(work.root() == expected, "{source}");
    }
    assert_eq!(work.open("docker-archive:old.tar").unwrap().inputs(), [work.path("old.tar")]);
    assert_eq!(work.open("oci:image").unwrap().inputs(), [work.path("image/index.json")]);

    work.sh("head -c 1500 docker.tar >short.tar; seq 999 >text; sed s/amd64/amd65/ docker.tar >changed.tar");
    for (source, words) in [
        ("docker-archive:docker.tar:v2", "no image has the tag \"v2\""),
        ("docker-archive:oci.tar", "`oci-archive:`"),
        ("oci-archive:docker.tar", "`docker-archive:`"),
        ("oci-archive:image", "is a folder"),
        ("oci:oci.tar", "is not a folder"),
        ("oci:none", "check the path"),
        ("docker-archive:short.tar", "cut short"),
        ("docker-archive:text", "not a valid tar archive"),
        ("docker-archive:changed.tar", "the content's digest is"),
    ] {
        work.refuses(source, words);
    }
}

#[test]
fn a_tag_chooses_among_images() {
    let work = Work::new();
    let saved = |name: &str| {
        let mut image = tagged(named(&work, name, json!({})), "latest");
        image["annotations"]["io.containerd.image.name"] =
            format!("r.example/{name}:latest").into();
        image
    };
    work.index(&[tagged(named(&work, "one", json!({})), "v1"), saved("web"), saved("db")]);
    assert_eq!(paths(&work.flatten("oci:image:v1")), "/one");
    assert_eq!(paths(&work.flatten("oci:image:r.example/db")), "/db");
    work.refuses(
        "oci:image",
        r#"several images: "v1", "r.example/web:latest", "r.example/db:latest""#,
    );
    work.refuses("oci:image:latest", "several images have the tag");
    work.refuses("oci:image:v2", "no image has the tag");

    let one = named(&work, "one", json!({}));
    work.index(&[tagged(one.clone(), "v1"), tagged(one.clone(), "v2")]);
    assert_eq!(work.open("oci:image").unwrap().digest(), one["digest"]);
    work.index(&[one, named(&work, "two", json!({}))]);
    work.refuses("oci:image", "several images");
}

#[test]
fn linux_amd64_is_chosen_from_nested_indexes() {
    let work = Work::new();
    let arm = named(&work, "arm", json!({ "architecture": "arm64" }));
    let platforms = [
        on(named(&work, "attestation", json!({})), "unknown", "unknown", None),
        on(arm.clone(), "linux", "arm64", Some("v8")),
        on(named(&work, "windows", json!({})), "windows", "amd64", None),
        on(named(&work, "v3", json!({})), "linux", "amd64", Some("v3")),
        on(named(&work, "plain", json!({})), "linux", "amd64", None),
    ];
    let mut index = work.index(&platforms);
    for _ in 0..3 {
        assert_eq!(paths(&work.flatten("oci:image")), "/plain");
        index = work.index(&[index]);
    }
    work.index(&[work.index(&platforms[..3])]);
    work.refuses("oci:image", "is for linux/arm64/v8, windows/amd64, and not for linux/amd64");
    work.index(&[arm]);
    work.refuses("oci:image", "is for linux/arm64, and not");
}

#[test]
fn a_change_to_any_blob_is_noticed() {
    let work = Work::new();
    let layer = [tar(&[file("a", "data")])];
    work.index(&[work.index(&[work.image(&layer, json!({}))])]);
    let mut noticed = 0;
    for path in fs::read_dir(work.path("image/blobs/sha256")).unwrap().map(|e| e.unwrap().path()) {
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, [b" ", &bytes[1..]].concat()).unwrap();
        let error = work.write("oci:image", &[]).err();
        noticed += usize::from(error.is_some_and(|e| e.cause.contains("the content's digest is")));
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(noticed, 4, "the nested index, the manifest, the configuration and the layer");

    work.index(&[work.image(&layer, json!({ "rootfs": rootfs(&[tar(&[])]) }))]);
    work.refuses("oci:image", "layer 1 of 1: once unpacked: the content's digest is");
    work.index(&[work.image(&layer, json!({ "rootfs": rootfs(&[]) }))]);
    work.refuses("oci:image", "has 1 layers, and its configuration lists 0");
    work.index(&[json!({ "digest": "sha256:../../oci-layout", "size": 1 })]);
    work.refuses("oci:image", "is not a SHA-256 digest");
}

#[test]
fn the_configuration_says_how_to_run() {
    let work = Work::new();
    let read = |config| {
        work.index(&[work.image(&[], json!({ "config": config }))]);
        work.open("oci:image").unwrap().config().clone()
    };
    let words = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
    assert_eq!(read(json!(null)), RunConfig::default());
    assert_eq!(
        read(json!({ "Cmd": null, "Healthcheck": { "Test": ["NONE"] } })),
        RunConfig::default()
    );
    let full = json!({
        "Entrypoint": ["a"], "Cmd": ["b", "c"], "Env": ["D=e"], "User": "f:g", "WorkingDir": "/h",
        "StopSignal": "SIGINT", "Volumes": { "/j": {}, "/i": {} }, "Shell": ["bash", "-ec"],
        "Healthcheck": { "Test": ["CMD-SHELL", "k"], "Timeout": 2_000_000_000 },
    });
    let expected = RunConfig {
        entrypoint: words("a"),
        cmd: words("b c"),
        env: words("D=e"),
        user: "f:g".into(),
        workdir: "/h".into(),
        stop_signal: "SIGINT".into(),
        volumes: words("/i /j"),
        healthcheck: Some(Healthcheck {
            command: words("bash -ec k"),
            timeout: Some(Duration::from_secs(2)),
        }),
    };
    assert_eq!(read(full), expected);
    let as_typed_for_nix = json!({
        "entrypoint": "a", "CMD": ["b", "c"], "env": ["D=e"], "user": "f:g", "workingDir": "/h",
        "stopsignal": "SIGINT", "volumes": { "/j": {}, "/i": {} }, "shell": ["bash", "-ec"],
        "HealthCheck": { "test": ["CMD-SHELL", "k"], "timeout": 2_000_000_000 },
    });
    assert_eq!(read(as_typed_for_nix), expected);
    for (kind, command) in [("CMD", "k"), ("CMD-SHELL", "/bin/sh -c k")] {
        let config = read(json!({ "Healthcheck": { "Test": [kind, "k"], "Timeout": 0 } }));
        assert_eq!(
            config.healthcheck,
            Some(Healthcheck { command: words(command), timeout: None })
        );
    }
}

#[test]
fn a_registrys_image_opens_once_it_is_pinned_and_whole() {
    let work = Work::new();
    let digest =
        Digest::try_from(named(&work, "a", json!({}))["digest"].as_str().unwrap().to_owned())
            .unwrap();
    let (appliance, store) = (work.path("my.toml"), Store::new(&work.path("cache")));
    let source = Source::parse("web:1", &|_| unreachable!()).unwrap();
    let Source::Registry(reference) = source.clone() else { unreachable!() };
    let open = || Image::open(&source, &Lock::read(&appliance).unwrap(), &store).unwrap();
    assert!(open().is_none());
    Lock::edit(&appliance, |pins| _ = pins.insert(reference, digest.clone())).unwrap();
    for blob in fs::read_dir(work.path("image/blobs/sha256")).unwrap() {
        assert!(open().is_none());
        let bytes = fs::read(blob.unwrap().path()).unwrap();
        store.add(&Digest::of(b"other"), &bytes).unwrap_err();
        store.add(&Digest::of(&bytes), &bytes).unwrap();
    }
    assert_eq!(open().unwrap().digest(), digest.as_str());
    assert_eq!(open().unwrap().inputs(), [work.path("my.lock")]);

    work.sh(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' my.lock");
    assert!(open().is_some());
    work.sh("echo '<<<<<<< HEAD' >>my.lock");
    let cause = Lock::read(&appliance).unwrap_err().cause;
    assert!(cause.contains("my.lock is not a valid lock file: line 5"), "{cause}");
}
