#!/bin/sh
# The installer's step in place of partman: an EFI system partition and a root on the first disk.
set -e
exec >&2

depmod -a
modprobe -a virtio_blk ext4 vfat
udevadm settle
printf '%s\n' 'label: gpt' ',64M,uefi' ',,linux' | sfdisk /dev/vda
udevadm settle
mkfs.fat /dev/vda1
mke2fs -q -t ext4 /dev/vda2

mkdir -p /target
mount -t ext4 /dev/vda2 /target
mkdir -p /target/boot/efi /target/etc/apt/apt.conf.d
mount -t vfat /dev/vda1 /target/boot/efi
printf '%s\n' '/dev/vda2 / ext4 defaults 0 1' '/dev/vda1 /boot/efi vfat defaults 0 0' >/target/etc/fstab
# The preseed's allow_unauthenticated covers packages, but not an unsigned index.
echo 'Acquire::AllowInsecureRepositories "true";' >/target/etc/apt/apt.conf.d/unsigned-mirror
