# shellcheck shell=bash
# Has Alpine's initramfs put a guest's `packages` and `files` on the root.

# shellcheck source=images/guests/alpine-repository.sh
. ./alpine-repository.sh

# make_additions INITRAMFS MIRROR
# Writes additions.cpio, to be appended to Alpine's INITRAMFS. $ALPINE_MIRROR overrides MIRROR.
make_additions() {
    local mirror=${ALPINE_MIRROR:-$2}
    mkdir -p initramfs additions/.hardtack
    gzip -dc "$1" >initramfs.cpio
    cpio --quiet -idD initramfs init 'etc/apk/keys/*' <initramfs.cpio

    # Alpine's /init has no hooks.
    # shellcheck disable=SC2016 # the guest's shell expands this
    sed '/^\s*exec switch_root /i /.hardtack/prepare-root "$sysroot"' initramfs/init >additions/init
    grep -q prepare-root additions/init || repository_error "This Alpine's /init runs no switch_root."
    cat >additions/.hardtack/prepare-root <<'END'
#!/bin/sh
if [ -d /.hardtack/packages ]; then
    # The index is an excerpt of Alpine's, whose signature was checked when it was fetched.
    mkdir -p "$1/.hardtack" && mount -o bind /.hardtack/packages "$1/.hardtack" &&
        chroot "$1" /sbin/apk add --quiet --no-progress --no-network --allow-untrusted \
            --repositories-file /dev/null --repository /.hardtack $(cat /.hardtack/packages/world) ||
        echo "error: not all of this guest's packages were installed"
    umount "$1/.hardtack"
    rmdir "$1/.hardtack"
fi
[ ! -e /.hardtack/install-files ] || /.hardtack/install-files "$1"
END
    chmod 755 additions/{init,.hardtack/prepare-root}

    # shellcheck disable=SC2153 # the recipe sets BRANCH
    if [ -n "${PACKAGES:-}" ]; then
        echo "Downloading packages from Alpine $BRANCH"
        download_packages "${mirror%/}/$BRANCH" initramfs/etc/apk/keys additions/.hardtack/packages
    fi
    find additions -exec touch --date=@0 {} +
    find additions -mindepth 1 -printf '%P\n' | sort |
        cpio --quiet -D additions --create --format=newc --owner=0:0 --reproducible >additions.cpio
}
