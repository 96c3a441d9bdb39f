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
    rm packages/lib/modules/*/modules.dep.bin
    find packages/lib -xtype l -delete
else
    unpack "$SUITE" packages busybox-static
    unpack_kernel "$SUITE" packages
    cp packages/boot/vmlinuz-* "$OUT/kernel"
fi
# Debian 12 has in /bin and /lib what Debian 13 has in /usr.
shopt -s nullglob globstar
modules=(packages/{,usr/}lib/modules/*)

echo "Packing the initramfs for Linux ${modules[0]##*/}"
mkdir -p root/{bin,dev,etc,lib/modules,mnt,proc,root,sbin,sys,tmp,usr/bin,usr/sbin}
install packages/**/bin/busybox root/bin/busybox
install busybox-rc.sh root/etc/rc
install busybox-dhcp.sh root/etc/dhcp
ln -s busybox root/bin/sh
ln -s bin/busybox root/init
echo 'root:*:0:0:root:/root:/bin/sh' >root/etc/passwd
echo 'root:*:0:' >root/etc/group
echo "PS1='busybox# '" >root/etc/profile
printf '%s\n' ::sysinit:/etc/rc ttyS0::respawn:-/bin/sh >root/etc/inittab

# take MODULE...: copies them and those they depend on, and prints the order to load them in.
# What an earlier call took is left out.
take() {
    module_files "${modules[0]}" "$@" |
        while read -r file; do
            name=$(basename "${file%.ko*}").ko
            [ ! -e "root/lib/modules/$name" ] || continue
            xz -dcf "$file" >"root/lib/modules/$name"
            echo "$name"
        done
}
take virtio_pci virtio_blk virtio-rng pvpanic-mmio isofs >root/etc/modules
# Debian's cloud kernel has the watchdog's driver from Linux 6.12 on.
watchdog=("${modules[0]}"/**/i6300esb.ko*)
[ ${#watchdog[@]} = 0 ] || take i6300esb >>root/etc/modules
take af_packet virtio_net >root/etc/network-modules

pack_cpio root >"$OUT/initrd"
