# shellcheck shell=bash
# Boots Alpine's ISO as its own loader does: its kernel and initramfs, with the ISO as a disk.

xorriso -report_about SORRY -osirrox on -indev alpine.iso \
    -extract /boot/vmlinuz-virt "$OUT/kernel" -extract /boot/initramfs-virt "$OUT/initrd"
mv alpine.iso "$OUT/disk"
echo modules=loop,squashfs,sd-mod,usb-storage >"$OUT/cmdline"
