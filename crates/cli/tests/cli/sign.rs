//! Keys, `[update]` and signed builds.

use crate::shell::Shell;

const BUILD: &str = "hardtack build my.toml --host-elf host.elf";

fn with_key() -> Shell {
    let shell = Shell::new();
    shell.ok("hardtack keygen release; cp my.toml plain.toml; printf '[update]\nkey = \"release.pub\"\n' >>my.toml");
    shell
}

#[test]
fn a_key_is_private_is_never_replaced_and_is_openssls() {
    let shell = with_key();
    assert_eq!(shell.ok("stat -c %a release"), "600\n");
    shell.ok(
        "openssl pkey -in release -pubout | cmp - release.pub; cp release before; touch other.pub",
    );
    shell.fails("hardtack keygen release", &["release exists"]);
    shell.fails("hardtack keygen other", &["other.pub exists"]);
    shell.ok("cmp release before; [ ! -e other ]");
    shell.fails(&format!("{BUILD} --sign release -o release"), &["is one of the inputs"]);
}

#[test]
fn openssl_verifies_the_signature_and_the_digest_by_the_manual() {
    let shell = with_key();
    let text = shell.ok(&format!(
        r"SOURCE_DATE_EPOCH=1800000000 {BUILD} --sign release --allow-downgrade; hardtack inspect my.img
        tail -c 354 my.img >seal; head -c 290 seal >message; tail -c 64 seal >signature
        openssl pkeyutl -verify -pubin -inkey release.pub -rawin -in message -sigfile signature
        part() {{ tail -c +$(($2 + 1)) $1 | head -c $3; }}
        {{ part seal 130 128; part my.img 0 152; part my.img 156 76; part my.img 240 -354; }} |
            openssl dgst -sha256 -binary | cmp - <(part seal 24 32)"
    ));
    let key = shell.ok("sed -n 2p release.pub");
    assert!(
        text.contains(&format!(
            "signed: 2027-01-15T08:00:00Z by {}, also as a downgrade",
            key.trim()
        )),
        "{text}"
    );
    assert!(text.contains(&format!("takes updates signed by: {key}")), "{text}");

    // As editors on Windows save them.
    shell.ok(&format!(
        r"sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/' release; sed 's/$/\r/' release.pub | iconv -t UTF-16 >wide; mv wide release.pub
        SOURCE_DATE_EPOCH=1800000000 {BUILD} --sign release --allow-downgrade -o again.img; cmp my.img again.img"
    ));
    shell.fails(
        "printf x | dd of=my.img bs=1 seek=3000 conv=notrunc; hardtack inspect my.img",
        &["does not match its seal"],
    );
}

#[test]
fn a_build_says_what_its_seal_rules_out() {
    let shell = with_key();
    shell.says(BUILD, &["it is not signed"]);
    shell.says(&format!("hardtack keygen other; {BUILD} --sign other"), &["does not name the key"]);
    shell.says(
        "hardtack build plain.toml --host-elf host.elf --sign release",
        &["no further update"],
    );
    shell.says(
        "hardtack check my.toml",
        &["partition \"hardtack-update\", or 4.1G of a blank disk"],
    );
}

#[test]
fn mistakes_are_named() {
    let shell = with_key();
    shell.fails(&format!("{BUILD} --sign release.pub"), &["is a public key", "without .pub"]);
    shell.fails(&format!("{BUILD} --sign kernel"), &["no unencrypted Ed25519 private key"]);
    shell.fails(&format!("SOURCE_DATE_EPOCH=soon {BUILD} --sign release"), &["SOURCE_DATE_EPOCH"]);
    shell.ok("cat release.pub release.pub >both.pub; head -c 2M /dev/urandom >noise");
    for (text, words) in [
        ("updates = true", "there is no key"),
        ("[updates]\nkey = 'release.pub'", "did you mean `update`"),
        ("[update]", "[update] has no `key`"),
        ("[update]\nkey = 'release'", "is a private key"),
        ("[update]\nkey = 'both.pub'", "has several keys"),
        ("[update]\nkey = 'kernel'", "is no Ed25519 public key"),
        ("[update]\nkey = 'release.pub'\nspread = '1h'", "is for polling a `url`"),
        ("[update]\nkey = 'release.pub'\nurl = 'ftp://a/b'", "`url` cannot be"),
        ("[update]\nkey = 'release.pub'\nurl = 'http://a/b'", "updater has not been fetched"),
        ("[update]\nkey = 'release.pub'\n[host]\ndrivers = 'intel'", "`drivers` has none"),
        ("disks = 'noise'\n[update]\nkey = 'release.pub'\nslot_size = '1M'", "raise `slot_size`"),
        (
            "disks = { partition = 'hardtack-update' }\n[update]\nkey = 'release.pub'",
            "the host's own",
        ),
    ] {
        shell.fails(
            &format!("cp plain.toml my.toml; cat >>my.toml <<'END'\n{text}\nEND\n{BUILD}"),
            &[words],
        );
    }
}
