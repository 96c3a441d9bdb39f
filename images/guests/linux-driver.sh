# shellcheck shell=bash
# Makes the guest of a network's `driver = "linux"`, from Debian's $SUITE:
#
#   kernel   the generic kernel, as the cloud kernel has few drivers for real hardware
#   initrd   BusyBox, the bridge, and the modules for wired NICs and their PHYs
#   modules  the names of those modules, one to a line

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
get_indexes "$SUITE"
linux=$(newest linux-image-amd64 Depends "${indexes[@]}")
unpack "$SUITE" packages busybox-static "${linux%% *}"
cp packages/boot/vmlinuz-* "$OUT/kernel"

modules=(packages/usr/lib/modules/*)
release=${modules[0]##*/}
echo "Packing the initramfs for Linux $release"
mkdir -p root/{bin,dev,etc,lib/firmware,"lib/modules/$release",proc,sbin,sys,usr/bin,usr/sbin}
install packages/usr/bin/busybox root/bin/busybox
install linux-driver-init.sh root/init
ln -s busybox root/bin/sh
: >root/etc/modules

# The modules stay compressed, as a guest loads only a few.
mapfile -t drivers < <(
    find "${modules[0]}"/kernel/drivers/net/{ethernet,phy,vmxnet3} -name '*.ko*' -printf '%f\n' | sed 's/\.ko.*//'
)
module_files "${modules[0]}" "${drivers[@]}" bridge button evdev i6300esb pvpanic-mmio virtio_net virtio_pci |
    while read -r file; do
        cp "$file" "root/lib/modules/$release"
        basename "${file%.ko*}"
    done | tr - _ | sort >"$OUT/modules"
cp "${modules[0]}"/modules.{builtin,builtin.modinfo,order} "root/lib/modules/$release"
depmod --basedir root "$release"
# BusyBox reads the indexes that are text, and needs no symbols.
rm "root/lib/modules/$release"/modules.{*.bin,builtin.modinfo,order,symbols}

pack_cpio root >"$OUT/initrd"
