# shellcheck shell=bash
# Makes what a container guest needs beside its image and the init, from Debian's $SUITE:
#
#   kernel   the cloud kernel
#   modules  a cpio archive of /modules/NN-NAME.ko, to be loaded in that order
#   tools    a cpio archive of /tools: mke2fs and e2fsck for volumes, with their loader and libraries

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
unpack_kernel "$SUITE" packages
unpack "$SUITE" packages e2fsprogs libblkid1 libc6 libcom-err2 libext2fs2t64 libuuid1
cp packages/boot/vmlinuz-* "$OUT/kernel"

# ext4 asks for crc32c by name when it mounts. Its soft dependency would bring in a module that fails
# to load on a CPU without SSE 4.2, so only the generic one is kept.
mkdir -p modules/modules
module_files packages/usr/lib/modules/* virtio_pci virtio_mmio virtio_blk virtio_net virtio-rng \
    crc32c_generic erofs overlay ext4 af_packet button evdev i6300esb ptp_kvm pvpanic-mmio |
    awk '!/crc32c-intel/ { printf "%02d %s\n", ++count, $0 }' |
    while read -r number file; do
        xz -dcf "$file" >"modules/modules/$number-$(basename "${file%.ko*}").ko"
    done
pack_cpio modules >"$OUT/modules"

libraries=packages/usr/lib/x86_64-linux-gnu
mkdir -p tools/tools/lib
install packages/usr/sbin/{mke2fs,e2fsck} tools/tools
install -m 644 packages/etc/mke2fs.conf tools/tools
install $libraries/ld-linux-x86-64.so.2 tools/tools/ld.so
install $libraries/lib{blkid.so.1,c.so.6,com_err.so.2,e2p.so.2,ext2fs.so.2,uuid.so.1} tools/tools/lib
pack_cpio tools >"$OUT/tools"
