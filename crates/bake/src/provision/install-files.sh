#!/bin/sh
# Usage: /.hardtack/install-files ROOT
#
# Runs in a guest's initramfs, and copies the guest's `files` to the root that is mounted at ROOT. The
# root's own programs copy them, in a chroot, so that its symbolic links lead where they will later.

# Folders that exist, or links to folders, are left as they are.
# shellcheck disable=SC2016 # the inner shell expands these
copy='
    for from; do
        to=${from#.}/
        [ -d "$to" ] || mkdir "$to" || failed=1
        find "$from" -mindepth 1 -maxdepth 1 ! -type d -exec cp -P --remove-destination -t "$to" {} + || failed=1
    done
    exit ${failed:-0}'

export PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022
if mkdir -p "$1/.hardtack" && mount -o bind /.hardtack/files "$1/.hardtack"; then
    # shellcheck disable=SC2016
    chroot "$1" /bin/sh -c 'cd /.hardtack && find . -type d -print0 | xargs -0 sh -c "$0" sh' "$copy"
    status=$?
    umount "$1/.hardtack"
    chroot "$1" /bin/rmdir /.hardtack
fi
[ "$status" = 0 ] || echo "error: not all of this guest's files were copied to its root" >&2
