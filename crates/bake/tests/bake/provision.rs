//! `files`, `credentials` and `user_data`, read back by other programs.

use crate::support::{TestDir, cpio, unpack};

#[test]
fn files_are_an_archive_after_the_initrd() {
    let folder = TestDir::new();
    folder.sh("mkdir -p site/empty; echo page >site/index; ln -s index site/link; echo x >tool
               chmod 700 tool; chmod 600 site/index");
    let image = folder.bake(
        "[guests.web]\nkernel = 'vmlinuz'\ninitrd = 'initrd'\n[guests.web.files]
         '/srv/www/' = 'site'\n'/tmp/tool' = 'tool'\n'/run' = { text = '#!/bin/sh' }",
    );
    let initrd = unpack(&image, image.payload().guest(0).unwrap().segments.last().unwrap().section);
    let (own, archive) = initrd.split_at(folder.read("initrd").len().next_multiple_of(4));
    assert!(own.starts_with(&folder.read("initrd")));
    folder.write("archive", archive);
    let listing = folder.sh("cpio --quiet -tvn <archive | awk '{ print $1, $3, $5, $9 $10 $11 }'");
    let expected = "-rwxr-xr-x 0 9 run
        drwxr-xr-x 0 0 srv/
        drwxr-xr-x 0 0 srv/www/
        drwxr-xr-x 0 0 srv/www/empty/
        -rw-r--r-- 0 5 srv/www/index
        lrwxrwxrwx 0 5 srv/www/link->index
        drwxrwxrwt 0 0 tmp/
        -rwxr-xr-x 0 2 tmp/tool";
    assert!(listing.lines().eq(expected.lines().map(str::trim)), "{listing}");
}

#[test]
fn user_data_is_a_last_read_only_disk() {
    let folder = TestDir::new();
    folder.write("user", "\u{feff}#cloud-config\n");
    let text = "[guests.web]\nkernel = 'vmlinuz'\ndisks = 'user'\nuser_data = 'user'";
    let image = folder.bake(text);
    let seed = &image.payload().guest(0).unwrap().disks[1];
    assert!(seed.read_only && folder.bake(text).bytes() == image.bytes());
    folder.write("seed", unpack(&image, seed.section));
    let read = folder.sh("mtype -i seed ::user-data; mtype -i seed ::meta-data
                           /sbin/blkid -p -o value -s LABEL seed");
    assert_eq!(read, "#cloud-config\nlocal-hostname: \"web\"\nCIDATA\n");
}

#[test]
fn a_file_goes_into_a_folder_that_ends_in_a_slash() {
    let folder = TestDir::new();
    folder.write("motd", "hello");
    for (path, name) in [("/etc/", "etc/motd"), ("/", "motd")] {
        let mut guest =
            folder.boot(&format!("kernel = 'vmlinuz'\nfiles = {{ '{path}' = 'motd' }}"));
        folder.write("archive", guest.segments.pop().unwrap().1);
        assert_eq!(folder.sh(&format!("cpio --quiet -i --to-stdout {name} <archive")), "hello");
    }
    folder.write("initrd", cpio(&[("etc/", ""), ("init", "")]));
    let text = "[guests.web]\nkernel = 'vmlinuz'\ninitrd = 'initrd'\nfiles = { '/etc' = 'motd' }";
    folder.warns(text, 4, "is a folder in the initrd", "\"/etc/\"");
}

#[test]
fn user_data_is_mended_or_warned_of_as_people_save_it() {
    let folder = TestDir::new();
    let text = "[guests.web]\nkernel = 'vmlinuz'\nuser_data = 'user'";
    let seed = || {
        unpack(&folder.bake(text), folder.bake(text).payload().guest(0).unwrap().disks[0].section)
    };
    folder.write("user", "#cloud-config\nhostname: é\n");
    let clean = seed();
    assert_eq!(folder.warnings(text), [""; 0]);
    folder.sh("iconv -f utf-8 -t utf-16 user >wide; mv wide user");
    folder.warns(text, 3, "is in UTF-16", "UTF-8");
    assert!(seed() == clean);
    folder.write("user", "hostname: a\n");
    folder.warns(text, 3, "no first line", "#cloud-config");
    folder.write("user", "#!/bin/sh\r\ntrue\r\n");
    folder.warns(text, 3, "CRLF", "LF");
}

#[test]
fn mistakes_are_explained() {
    let folder = TestDir::new();
    folder.sh("truncate -s 30K half; truncate -s 1M disk; /sbin/mke2fs -q ramdisk 1M");
    let sixteen = format!("disks = [{}]\nuser_data = 'half'", "'disk',".repeat(16));
    for (keys, cause, remedy) in [
        ("files = { 'etc/a' = 'half' }", "not a plain absolute path", "/etc/motd"),
        ("files = { '/a/../b' = 'half' }", "not a plain absolute path", "/etc/motd"),
        ("files = { '/' = { text = '' } }", "/", "name"),
        ("files = { '/a' = 'half', '/a/b' = 'half' }", "has /a twice", "keep one"),
        ("files = { '/a' = 'absent' }", "there is no file", "relative to"),
        ("files = { '/a' = { txt = '' } }", "unknown key `txt`", "`text`"),
        ("initrd = 'ramdisk'\nfiles = { '/a' = 'half' }", "is a file system", "cpio"),
        ("credentials = { 'a=b' = 'half' }", "cannot be named", "ASCII"),
        ("credentials = { a.b = 'half' }", "has a dot", "quotes"),
        ("credentials = { a = 'half', b = 'half' }", "more than 60K", "on a disk"),
        (&sixteen, "one more disk", "remove"),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
}

#[test]
fn an_initramfs_that_asks_for_them_gets_the_files_again_for_its_root() {
    let folder = TestDir::new();
    folder.write("initrd", cpio(&[(".hardtack/", ""), ("init", "#!/bin/sh\nswitch_root")]));
    let keys = "kernel = 'vmlinuz'\ninitrd = 'initrd'\ncmdline = 'root=/dev/vda'
        files = { '/etc/motd' = { text = 'once only' } }";
    assert_eq!(folder.warnings(&format!("[guests.web]\n{keys}")), [""; 0]);
    let initrd = folder.boot(keys).segments.pop().unwrap().1;
    folder.write("archive", &initrd[folder.read("initrd").len()..]);
    let seen = folder.sh("cpio --quiet -id <archive; test -x .hardtack/install-files
        test etc/motd -ef .hardtack/files/etc/motd; grep -ao 'once only' archive etc/motd");
    assert_eq!(seen, "archive:once only\netc/motd:once only\n");
}

#[test]
fn packages_are_plain_names_for_a_recipe_that_takes_them() {
    let folder = TestDir::new();
    folder.write("script", "");
    folder.write("plain.toml", "description = ''\nscript = 'script'");
    for keys in ["packages = ['curl']", "source = 'plain.toml'\npackages = ['g++', 'py3-a_b.c']"] {
        folder.refuses_keys(keys, "web has no recipe that takes `packages`", "Debian or Alpine");
    }
    for name in
        ["", "curl jq", "$(id)", "a;b", "--force", "curl-", "curl=8", "./a.deb", "?essential"]
    {
        folder.refuses_keys(&format!("packages = ['{name}']"), "not a package's name", "by itself");
    }
}
