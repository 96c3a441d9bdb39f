# shellcheck shell=bash
# Boots Alpine's ISO as its own loader does: its kernel and initramfs, with the ISO as a disk.

# shellcheck source=images/guests/alpine-initramfs.sh
. ./alpine-initramfs.sh

xorriso -report_about SORRY -osirrox on -indev alpine.iso \
    -extract /boot/vmlinuz-virt "$OUT/kernel" -extract /boot/initramfs-virt "$OUT/initrd"
mv alpine.iso "$OUT/disk"
make_additions "$OUT/initrd" "${DOWNLOAD_URLS%/"$BRANCH"/*}"

# Settings come as an apkovl, which the initramfs unpacks over the new root.
mkdir -p root/etc/{local.d,runlevels/default}
touch root/etc/.default_boot_services
install alpine-network.sh root/etc/local.d/network.start
ln -s /etc/init.d/local root/etc/runlevels/default/local
tar -C root --owner=0 --group=0 --mtime=@0 --sort=name -c etc | gzip -n >guest.apkovl.tar.gz
chmod u+w "$OUT/initrd"
truncate --size=%4 "$OUT/initrd"
touch --date=@0 guest.apkovl.tar.gz
echo guest.apkovl.tar.gz | cpio --quiet --create --format=newc --owner=0:0 --reproducible >>"$OUT/initrd"
cat additions.cpio >>"$OUT/initrd"
echo modules=loop,squashfs,sd-mod,usb-storage apkovl=/guest.apkovl.tar.gz >"$OUT/cmdline"
