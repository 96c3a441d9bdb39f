//! Mistakes in an appliance file: each is refused with its line, cause and remedy.

use hardtack_bake::Appliance;

use crate::support::TestDir;

const WEB: &str = "[guests.web]\nkernel = 'vmlinuz'\n";

#[test]
fn unknown_keys_get_a_suggestion() {
    let folder = TestDir::new();
    for (keys, cause, remedy) in [
        ("memroy = '1G'", "unknown key `memroy` in a guest", "did you mean `memory`?"),
        ("CPUS = 1", "unknown key `CPUS`", "did you mean `cpus`?"),
        ("append = 'quiet'", "unknown key `append`", "did you mean `cmdline`?"),
        ("colour = 'red'", "unknown key `colour`", "use one of `kernel`, `initrd`"),
        ("disks = [{ image = 'a', readonly = true }]", "`readonly` in a disk", "`read_only`?"),
        ("[host]\ncore = 'own'", "unknown key `core` in [host]", "did you mean `cores`?"),
        ("[guest.db]", "unknown key `guest` in the appliance file", "did you mean `guests`?"),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
    folder.refuses("\nkernel = 'vmlinuz'", 2, "`kernel` belongs to a guest", "[guests.web]");
    folder.refuses("[guests]\nkernel = 'vmlinuz'", 2, "must be a table", "[guests.NAME]");
}

#[test]
fn partitions_that_cannot_work_are_refused() {
    let folder = TestDir::new();
    for (disks, cause, remedy) in [
        ("{ partition = '/dev/sda1' }", "`partition` cannot be", "PARTLABEL"),
        ("{ partition = 'a', overlay = '1M' }", "no `overlay`", "remove"),
        ("{ serial = 'a', image = 'b' }", "no `image`", "remove"),
        ("{ partition = 'a', image = 'b', read_only = true }", "be filled", "remove"),
        ("{ partition = 'a' }, { partition = 'a', read_only = true }", "already", "one"),
    ] {
        folder.refuses_keys(&format!("disks = [{disks}]"), cause, remedy);
    }
}

#[test]
fn bad_values_are_refused() {
    let folder = TestDir::new();
    for (keys, cause, remedy) in [
        ("memory = 512", "`memory` has no unit", "\"512M\""),
        ("memory = '512'", "`memory` has no unit", "\"512M\""),
        ("memory = 'lots'", "\"lots\" is not a size", "such as \"512M\""),
        ("memory = '0M'", "cannot be zero", "such as \"512M\""),
        ("memory = 512M", "not valid TOML", "quotes"),
        ("```", "not valid TOML", "Markdown's"),
        ("cpus\u{a0}= 2", "not valid TOML", "invisible character U+00A0"),
        ("cpus = 2\rmemory = '1G'", "not valid TOML", "LF or CRLF"),
        ("initrd = \"C:\\Users\"", "not valid TOML", "`/` between folders"),
        ("cpus = '2'", "must be an integer, not this string", "without quotes"),
        ("restart = 'on_failure'", "cannot be \"on_failure\"", "did you mean `on-failure`?"),
        ("hypercalls = true", "must be a string", "\"off\", \"kernel\", \"user\""),
        ("[host]\nmitigations = 'auto'", "cannot be \"auto\"", "`on`, `off`"),
        ("cmdline = \"a\\u0000b\"", "U+0000", "remove it"),
        ("cmdline = 'a\u{a0}b'", "U+00A0", "plain space"),
        ("initrd = ''", "is not a path", "name a file"),
        ("initrd = 'source:initrd'", "has no `source`", "add source"),
        ("cpus = 1\ncpus = 2", "duplicate key", "each key once"),
        ("disks = [{ read_only = true }]", "has no `image`", "add image"),
        ("disks = [{ image = 'a', read_only = 'yes' }]", "must be a boolean", "true or false"),
        ("disks = [{ image = 'a', read_only = true, overlay = '1M' }]", "no `overlay`", "remove"),
        ("cpus = 2\npin = [1]", "`cpus` is 2, but `pin` lists 1", "for each"),
        ("cpus = 2\npin = [1,\n1]", "lists CPU 1 twice", "different"),
        ("pin = [1]\n[guests.db]\npin = [1]", "web and db are both pinned to CPU 1", "shared"),
        ("[guests.'my db']", "cannot be named \"my db\"", "ASCII letters"),
        ("[guests.db]", "db has no `kernel`", "add kernel"),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
    folder.refuses("", 1, "there is no guest", "[guests.NAME]");
    folder.refuses(b"[guests.web]\n# caf\xe9", 2, "not UTF-8", "save the file as UTF-8");
    folder.refuses("\u{feff}[guests.web]\r\n\r\ncpus = 0\r\n", 3, "cannot be 0", "from 1 to 64");
}

#[test]
fn values_may_be_spelled_as_people_do() {
    let folder = TestDir::new();
    let bake = |keys| folder.bake(format!("[guests.web]\nkernel = 'vmlinuz'\n{keys}"));
    for (theirs, ours) in [
        ("[host]\ncores = 'Shared'", "[host]\ncores = 'shared'"),
        ("restart = 'On-Failure'", "restart = 'on-failure'"),
        ("[host]\nwatchdog = '1m30s'", "[host]\nwatchdog = '90s'"),
        ("[host]\nwatchdog = '2 min'", "[host]\nwatchdog = '120s'"),
        ("boot_deadline = '1h'\nready = 'a'", "boot_deadline = '60min'\nready = 'a'"),
    ] {
        assert!(bake(theirs).bytes() == bake(ours).bytes(), "{theirs}");
    }
}

#[test]
fn supervision_that_cannot_work_is_refused() {
    let folder = TestDir::new();
    for (keys, cause, remedy) in [
        ("after = ['wbe']", "no guest `wbe` to come after", "did you mean `web`?"),
        ("after = 'web'", "in a circle: web after web", "remove one"),
        (
            "after = 'a'\n[guests.a]\nafter = 'b'\n[guests.b]\nafter = 'a'",
            ": a after b after a",
            "remove",
        ),
        ("boot_deadline = '0s'", "cannot be \"0s\"", "from \"1s\" to \"60min\""),
        ("ready = \"login:\\n\"", "`ready` cannot be", "one line"),
        ("restart = 'always'\nwhen_off = 'reboot'", "restarts after its power-off", "remove"),
        ("[host]\nwatchdog = false", "must be a time", "\"5min\", or \"off\""),
        ("[host]\nreboot_after_fatal = 'off'", "cannot be \"off\"", "or \"never\""),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
}

#[test]
fn a_guest_comes_after_all_that_its_own_come_after() {
    let folder = TestDir::new();
    let guest = |name, after| format!("[guests.{name}]\nkernel = 'vmlinuz'\nafter = [{after}]\n");
    let image = folder.bake(guest("a", "'b'") + &guest("b", "'c'") + &guest("c", ""));
    let after = image.payload().guests().map(|guest| guest.supervision.after);
    assert_eq!(Vec::from_iter(after), [0b110, 0b100, 0]);
}

#[test]
fn limits_can_be_reached_but_not_passed() {
    let folder = TestDir::new();
    folder.sh("truncate -s 1M disk");
    let list = |key, item: &str, count| format!("{key} = [{}]", item.repeat(count));
    let guests =
        |count| String::from_iter((1..count).map(|n| format!("guests.{n}.kernel = 'vmlinuz'\n")));
    let (disks, initrds) = (list("disks", "'disk',", 16), list("initrd", "'initrd',", 16));
    let name = "n".repeat(32);
    let most = format!(
        "[guests.{name}]\nkernel = 'vmlinuz'\ncpus = 64\nmemory = '1T'\n{disks}\n{initrds}"
    );
    assert_eq!(folder.bake(guests(64) + &most).payload().guest_count(), 64);

    folder.refuses(guests(65) + WEB, 65, "there are 65 guests, and the limit is 64", "--guests");
    folder.refuses_keys("cpus = 65", "`cpus` cannot be 65", "from 1 to 64");
    folder.refuses_keys("cpus = -1", "`cpus` cannot be -1", "from 1 to 64");
    folder.refuses_keys("pin = [65536]", "cannot be 65536", "from 0 to 65535");
    folder.refuses_keys("memory = '1025G'", "over the limit of 1T", "less");
    folder.refuses_keys(&list("disks", "'disk',", 17), "17 items, and the limit is 16", "remove");
    folder.refuses_keys(&list("initrd", "'initrd',", 17), "the limit is 16", "remove");
    folder.refuses_keys(&format!("[guests.{name}n]"), "cannot be named", "up to 32");

    let padded = |len: usize| format!("{WEB}#{}", "x".repeat(len - WEB.len() - 1));
    folder.bake(padded(1 << 20));
    let error = folder.bake_to(padded((1 << 20) + 1).as_bytes(), &[], &folder.path("my.img"));
    assert!(
        error.unwrap_err().to_string().ends_with("has 1.1M, and an appliance file's limit is 1M")
    );
}

#[test]
fn missing_files_and_the_wrong_kind_are_refused() {
    let folder = TestDir::new();
    folder.sh("mkdir folder; mkfifo pipe; touch empty; gzip <initrd >initrd.gz; echo words >notes");
    for (keys, cause, remedy) in [
        ("kernel = 'vmlinux'", "there is no file", "did you mean `vmlinuz`?"),
        ("kernel = '~/bzImage'", "there is no file", "relative to"),
        ("initrd = ['initrd',\n'absent']", "absent", "relative to"),
        ("disks = [{ image = 'absent' }]", "absent", "relative to"),
        ("source = 'absent.toml'", "absent.toml", "relative to"),
        ("kernel = 'folder'", "is a folder", "regular file"),
        ("initrd = 'pipe'", "pipe or socket", "regular file"),
        ("kernel = 'empty'", "is an empty file, not a bzImage", "vmlinuz"),
        ("kernel = 'initrd'", "is a cpio archive, not a bzImage", "vmlinuz"),
        ("kernel = 'initrd.gz'", "compressed with gzip", "an initrd goes in `initrd`"),
        ("initrd = 'vmlinuz'", "is a bzImage kernel, not an initrd", "cpio"),
        ("initrd = 'notes'", "is a text file, not an initrd", "cpio"),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
}

#[test]
fn the_appliance_file_itself_is_checked() {
    let folder = TestDir::new();
    folder
        .write("wide", Vec::from_iter("\u{feff}[host]".encode_utf16().flat_map(u16::to_le_bytes)));
    for (file, words) in
        [("absent", "cannot read"), ("vmlinuz", "not an appliance file"), ("wide", "as UTF-8")]
    {
        let error = Appliance::load(&folder.path(file), &[]).err().unwrap();
        assert!(format!("{error:?}").contains(words), "{error:?}");
    }
}

#[test]
fn a_key_that_can_have_no_effect_is_warned_of() {
    let folder = TestDir::new();
    assert_eq!(folder.warnings(&format!("{WEB}max_restarts = 3\nbackoff = '5s'")), [""; 0]);
    for key in ["max_restarts = 3", "backoff = '5s'"] {
        folder.warns(&format!("{WEB}restart = 'never'\n{key}"), 4, "has no effect", "remove");
    }
}
