//! `files`, `credentials` and `user_data`, read back by other programs.

use crate::support::{Folder, unpack};

#[test]
fn files_are_an_archive_after_the_initrd() {
    let folder = Folder::new();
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
    let folder = Folder::new();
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
fn mistakes_are_explained() {
    let folder = Folder::new();
    folder.sh("truncate -s 30K half; truncate -s 1M disk; /sbin/mke2fs -q ramdisk 1M");
    let sixteen = format!("disks = [{}]\nuser_data = 'half'", "'disk',".repeat(16));
    for (keys, cause, remedy) in [
        ("files = { 'etc/a' = 'half' }", "not a plain absolute path", "/etc/motd"),
        ("files = { '/a/../b' = 'half' }", "not a plain absolute path", "/etc/motd"),
        ("files = { '/' = 'half' }", "cannot be at /", "another"),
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
