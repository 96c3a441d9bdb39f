# shellcheck shell=bash
# Makes a kernel and an initramfs that holds BusyBox and the drivers for a guest's devices.
# BusyBox comes from Debian's $SUITE. So does the kernel, unless the recipe needs a guest named
# `donor`, with an ext4 root, to take it from.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
if [ -e donor ]; then
    unpack "$SUITE" packages busybox-static
    cp donor/kernel "$OUT/kernel"
    mkdir -p packages/lib
    fakeroot debugfs -R 'rdump /lib/modules packages/lib' donor/disk
    # Debian's depmod cannot read gzip.
    find packages/lib -name '*.ko.gz' -exec gunzip {} +
    find packages/lib -xtype l -delete
else
    unpack "$SUITE" packages busybox-static \
        '?and(?name(^linux-image-),?reverse-depends(?exact-name(linux-image-cloud-amd64)))'
    # Each of the archive's pockets may have a kernel of its own.
    cp "$(printf '%s\n' packages/boot/vmlinuz-* | sort -V | tail -n 1)" "$OUT/kernel"
fi
modules=$(find packages -type d -path '*/lib/modules/*' -prune | sort -V | tail -n 1)
base=${modules%/lib/modules/*} release=${modules##*/}

echo "Packing the initramfs for Linux $release"
mkdir -p root/{bin,dev,etc,lib/modules,mnt,proc,root,sbin,sys,tmp,usr/bin,usr/sbin}
install "$(find packages -type f -path '*/bin/busybox')" root/bin/busybox
install busybox-rc.sh root/etc/rc
install busybox-dhcp.sh root/etc/dhcp
ln -s busybox root/bin/sh
ln -s bin/busybox root/init
echo 'root:*:0:0:root:/root:/bin/sh' >root/etc/passwd
echo 'root:*:0:' >root/etc/group
echo "PS1='busybox# '" >root/etc/profile
printf '%s\n' ::sysinit:/etc/rc ttyS0::respawn:-/bin/sh >root/etc/inittab

# take MODULE...: copies them and those they depend on, and prints the order to load them in.
# modprobe leaves out what is built in. What an earlier call took is left out too.
take() {
    modprobe --config /dev/null --dirname "$base" --set-version "$release" --show-depends --all "$@" |
        awk '$1 == "insmod" { print $2 }' |
        while read -r file; do
            name=$(basename "${file%.ko*}").ko
            [ ! -e "root/lib/modules/$name" ] || continue
            case $file in
            *.xz) xz -dc "$file" ;;
            *) cat "$file" ;;
            esac >"root/lib/modules/$name"
            echo "$name"
        done
}
depmod --basedir "$base" "$release"
take virtio_pci virtio_blk virtio-rng pvpanic-mmio isofs >root/etc/modules
# Debian's cloud kernel has the watchdog's driver from Linux 6.12 on.
[ -z "$(find "$modules" -name 'i6300esb.ko*')" ] || take i6300esb >>root/etc/modules
take af_packet virtio_net >root/etc/network-modules

find root -exec touch --no-dereference --date=@0 {} +
(cd root && find . | sort | cpio --quiet --create --format=newc --owner=0:0 --reproducible) >"$OUT/initrd"
