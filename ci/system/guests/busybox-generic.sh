# shellcheck shell=bash
# Adds drivers for real hardware to the BusyBox guest.

# The script works on a copy of this file.
sed -i s/linux-image-cloud-amd64/linux-image-amd64/ debian-archive.sh
# shellcheck source=images/guests/busybox.sh
. ./busybox.sh

take nvme ahci sd_mod igb e1000e >>root/etc/modules
pack_cpio root >"$OUT/initrd"
