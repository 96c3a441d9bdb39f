//! Against mocks: tokens, redirects, and the ways in which a pull goes wrong.

use std::sync::mpsc;

use serde_json::json;

use super::mock::{Image, header, path, response, serve};
use super::{LOGIN, shell_with, version, write};

#[test]
fn a_token_is_renewed_and_goes_only_to_the_registry() {
    let (image, (sender, asked)) = (Image::new("amd64"), mpsc::channel());
    let mut issued = 0;
    let realm = serve(move |request| {
        sender.send(request.to_owned()).unwrap();
        issued += 1;
        let key = if request.starts_with("POST") { "access_token" } else { "token" };
        response(200, &[], json!({ key: issued.to_string() }).to_string().as_bytes())
    });
    let blobs = image.clone();
    let storage = serve(move |request| match header(request, "authorization") {
        None => blobs.answer(request),
        Some(_) => response(403, &[], b""),
    });
    // Each token works once.
    let mut next = 1;
    let address = serve(move |request| {
        if header(request, "authorization") != Some(&format!("Bearer {next}")) {
            let challenge =
                format!(r#"WWW-Authenticate: Bearer realm="http://{realm}/t",service="a, b""#);
            return response(401, &[&challenge], b"");
        }
        next += 1;
        match path(request) {
            path if path.contains("/blobs/") => {
                response(307, &[&format!("Location: http://{storage}{path}")], b"")
            }
            _ => image.answer(request),
        }
    });
    let reference = format!("{address}/db:1");
    for (stored, sent) in [
        (json!({}), "GET /t?scope=repository%3Adb%3Apull&service=a%2C".into()),
        (json!({ "auth": LOGIN }), format!("authorization: Basic {LOGIN}")),
        (json!({ "identitytoken": "id" }), "grant_type=refresh_token&refresh_token=id".into()),
    ] {
        let shell = shell_with(&reference);
        write(&shell, "home/.docker/config.json", json!({ "auths": { &address: stored } }));
        shell.ok("hardtack fetch");
        assert_eq!(version(&shell, &reference).unwrap(), "mock");
        let asked = Vec::from_iter(asked.try_iter());
        assert!(
            asked.len() == 4 && asked.iter().all(|request| request.contains(&sent)),
            "{asked:?}"
        );
    }
}

#[test]
fn a_helpers_empty_login_is_not_sent() {
    let realm = serve(|request| match header(request, "authorization") {
        None => response(200, &[], br#"{"token":"public"}"#),
        Some(_) => response(401, &[], b""),
    });
    let (image, challenge) =
        (Image::new("amd64"), format!(r#"WWW-Authenticate: Bearer realm="http://{realm}/t""#));
    let address = serve(move |request| match header(request, "authorization") {
        Some("Bearer public") => image.answer(request),
        _ => response(401, &[&challenge], b""),
    });
    let reference = format!("{address}/db:1");
    let shell = shell_with(&reference);
    shell.program("docker-credential-empty", r#"cat >asked; echo '{"Username":"","Secret":""}'"#);
    write(&shell, "home/.docker/config.json", json!({ "credsStore": "empty" }));
    shell.ok("hardtack fetch; test -s asked");
    assert_eq!(version(&shell, &reference).unwrap(), "mock");
}

#[test]
fn what_is_transient_is_retried_and_a_layer_resumes() {
    let (image, (sender, ranges)) = (Image::new("amd64"), mpsc::channel());
    let mut count = 0;
    let address = serve(move |request| {
        count += 1;
        let answer = image.answer(request);
        sender.send(header(request, "range").map(String::from)).unwrap();
        match count {
            1 => response(503, &[], b""),
            3 => response(429, &[], b""),
            5 => Vec::new(),
            7 => answer[..answer.len() - image.layer.len() + 700].to_vec(),
            _ => answer,
        }
    });
    let reference = format!("{address}/db:1");
    let shell = shell_with(&reference);
    let said = shell.says("hardtack fetch", &["503", "rate limit", "the connection to"]);
    assert_eq!(said.matches("trying again in 500ms").count(), 4, "{said}");
    assert_eq!(Vec::from_iter(ranges.try_iter().flatten()), ["bytes=700-"]);
    assert_eq!(version(&shell, &reference).unwrap(), "mock");
}

#[test]
fn what_cannot_be_trusted_is_neither_kept_nor_pinned() {
    type Answer = fn(&Image, &str) -> Option<Vec<u8>>;
    let cases: [(Answer, &str); 6] = [
        (
            |image, request| {
                image.is_for_layer(request).then(|| response(200, &[], &vec![1; image.layer.len()]))
            },
            "the content's digest is",
        ),
        (
            |_, request| {
                path(request).contains("manifests/sha256").then(|| response(200, &[], b"{}"))
            },
            "the content's digest is",
        ),
        (
            |_, _| {
                Some(response(200, &[&format!("Docker-Content-Digest: sha256:{:064}", 0)], b"{}"))
            },
            "the content's digest is",
        ),
        (|_, _| Some(response(200, &[], &vec![b' '; 5 << 20])), "past the limit of 4 MiB"),
        (|_, _| Some(response(302, &["Location: /v2/db/manifests/1"], b"")), "redirects more than"),
        (|_, _| Some(response(200, &[], b"<html>")), "manifest is not valid"),
    ];
    let image = Image::new("amd64");
    for (answer, words) in cases {
        let image = image.clone();
        let address =
            serve(move |request| answer(&image, request).unwrap_or_else(|| image.answer(request)));
        let shell = shell_with(&format!("{address}/db:1"));
        shell.fails("hardtack fetch", &[words]);
        shell.ok(r#"test ! -e appliance.lock
            for blob in $(find cache/containers -path '*/blobs/*' -type f); do
                echo "${blob##*/} $blob" | sha256sum --check
            done"#);
    }
}

#[test]
fn another_architecture_is_refused_before_any_layer() {
    let image = Image::new("arm64");
    let shell = shell_with(&format!("{}/db:1", serve(move |request| image.answer(request))));
    let said = shell
        .fails("hardtack fetch", &["is for linux/s390x, linux/arm64, and not for linux/amd64"]);
    assert!(!said.contains("pulling"), "{said}");
}

#[test]
#[ignore = "slow"]
fn retries_come_to_an_end() {
    let shell = shell_with(&format!("{}/db:1", serve(|_| response(502, &[], b""))));
    let said = shell.fails("hardtack fetch", &["trying again in 8s", "try again later"]);
    assert_eq!(said.matches("trying again").count(), 5, "{said}");
}
