//! The spellings of a `container`.

use hardtack_oci::{Local, Reference, Source};

fn parse(text: &str) -> Result<Source, String> {
    Source::parse(text, &|typed| format!("/base/{typed}").into()).map_err(|e| e.cause + &e.remedy)
}

#[test]
fn references_get_dockers_defaults() {
    let (hub, digest) = (Reference::DEFAULT_REGISTRY, format!("sha256:{}", "0a".repeat(32)));
    for (text, full) in [
        ("postgres", format!("{hub}/library/postgres:latest")),
        ("docker://postgres:17", format!("{hub}/library/postgres:17")),
        (&format!("index.{hub}/postgres"), format!("{hub}/library/postgres:latest")),
        ("me/a__b--c.d:V_1.2-x", format!("{hub}/me/a__b--c.d:V_1.2-x")),
        ("localhost:5000", format!("{hub}/library/localhost:5000")),
        ("localhost/a", "localhost/a:latest".into()),
        ("[::1]:5000/a/b/c", "[::1]:5000/a/b/c:latest".into()),
        (&format!("r.example/a@{digest}"), format!("r.example/a@{digest}")),
        (&format!("r:1/a:1@{digest}"), format!("r:1/a:1@{digest}")),
    ] {
        let Ok(Source::Registry(reference)) = parse(text) else { panic!("{text}") };
        assert_eq!(reference.to_string(), full);
    }
}

#[test]
fn a_path_ends_at_the_next_colon() {
    let local = Local { path: "/base/a b.tar".into(), tag: Some("web:1".into()) };
    assert_eq!(parse("docker-archive:a b.tar:web:1"), Ok(Source::DockerArchive(local)));
}

#[test]
fn mistakes_get_a_remedy() {
    for (text, words) in [
        ("", "such as postgres:17"),
        ("Postgres", "lowercase"),
        ("a/b..c", "lowercase"),
        ("postgres:", "a tag of"),
        ("postgres:17 ", "a tag of"),
        ("postgres@sha256:12", "64 lowercase"),
        ("https://r.example/a", "no scheme"),
        ("./image.tar", "before a path"),
        ("/srv/image.tar", "before a path"),
        ("oci:", "incomplete"),
        ("docker-daemon:web:1", "docker save"),
    ] {
        assert!(parse(text).is_err_and(|said| said.contains(words)), "{text}: {:?}", parse(text));
    }
}
