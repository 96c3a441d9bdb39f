# shellcheck shell=bash
# Adds to the BusyBox guest what it takes to change an EFI system partition and the boot entries, and
# to read a CD-ROM.

# shellcheck source=images/guests/busybox.sh
. ./busybox.sh

take efivarfs vfat nls_ascii nls_cp437 virtio_scsi sr_mod >>root/etc/modules
unpack "$SUITE" root efibootmgr libefiboot1t64 libefivar1t64 libpopt0 libc6
rm -r root/usr/share root/usr/lib/*/gconv
ln -s usr/lib64 root/lib64
pack_cpio root >"$OUT/initrd"
