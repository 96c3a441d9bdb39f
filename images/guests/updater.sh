# shellcheck shell=bash
# Makes the guest that polls the `url` of [update], from Debian's $SUITE:
#
#   kernel   the cloud kernel
#   initrd   BusyBox, curl with its libraries, and Mozilla's certificate authorities

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
get_indexes "$SUITE"
# The libraries that curl depends on, directly or not.
mapfile -t libraries < <(awk '
    function visit(name,    count, each, i) {
        if (seen[name]++) return
        print name
        count = split(depends[name], each, ", ")
        for (i = 1; i <= count; i++) if (sub(/[ :].*/, "", each[i]) >= 0 && each[i] ~ /^z?lib/) visit(each[i])
    }
    /^Package: / { package = $2 }
    sub(/^Depends: /, "") { depends[package] = depends[package] ", " $0 }
    END { visit("curl") }' "${indexes[@]}")
unpack "$SUITE" packages busybox-static ca-certificates "${libraries[@]}"
unpack_kernel "$SUITE" packages
cp packages/boot/vmlinuz-* "$OUT/kernel"

modules=(packages/usr/lib/modules/*)
echo "Packing the initramfs for Linux ${modules[0]##*/}"
mkdir -p root/{bin,dev,etc,lib/modules,proc,sbin,sys,tmp,usr/bin,usr/lib/x86_64-linux-gnu,usr/sbin}
install packages/usr/bin/{busybox,curl} root/bin
cp -P packages/usr/lib/x86_64-linux-gnu/*.so* root/usr/lib/x86_64-linux-gnu
ln -s usr/lib/x86_64-linux-gnu root/lib64
cat packages/usr/share/ca-certificates/mozilla/*.crt >root/etc/ca.pem
install updater-init.sh root/init
install busybox-dhcp.sh root/etc/dhcp
ln -s busybox root/bin/sh
module_files "${modules[0]}" af_packet button evdev i6300esb pvpanic-mmio virtio_blk virtio_net virtio_pci virtio-rng |
    while read -r file; do
        name=$(basename "${file%.ko*}").ko
        xz -dcf "$file" >"root/lib/modules/$name"
        echo "$name"
    done >root/etc/modules

pack_cpio root >"$OUT/initrd"
