# shellcheck shell=bash
# Makes the BusyBox guest's `kernel` and `initrd`, and the parts of distributions' disks:
#
#   *.efi, BOOTX64.CSV  Debian's signed shim, its fallback and GRUB, and systemd-boot, unmodified
#   uki.efi             that kernel, with no root= and an initrd that runs systemd
#   root                the BusyBox guest's files, for the partition that this initrd finds

# shellcheck source=images/guests/busybox.sh
. ./busybox.sh

unpack "$SUITE" efi shim-signed shim-unsigned shim-helpers-amd64-signed grub-efi-amd64-signed systemd-boot-efi
for program in efi/usr/lib/{shim/{shim,fb},grub/x86_64-efi-signed/grub}x64.efi; do
    cp "$program.signed" "$OUT/${program##*/}"
done
cp efi/usr/lib/{shim/BOOTX64.CSV,systemd/boot/efi/systemd-bootx64.efi} "$OUT"

echo "Making the UKI"
bootstrap "$SUITE" initrd --variant=extract --mode=chrootless --skip=check/chrootless \
    --include=base-files,kmod,systemd,udev
rm -rf initrd/{usr/share/{doc,info,locale,man},usr/lib/x86_64-linux-gnu/gconv,var/{cache,lib}}
mkdir -p initrd/etc/systemd/system
ln -s usr/lib/systemd/systemd initrd/init
ln -s os-release initrd/etc/initrd-release
ln -s /dev/null initrd/etc/systemd/system/ldconfig.service
# systemd-boot names its own disk in a UEFI variable, and systemd looks for the root on that disk.
module_files "${modules[0]}" efivarfs ext4 virtio_blk virtio_pci | while read -r file; do
    install -D -m 644 "$file" "initrd/usr/lib/modules/${file#*/lib/modules/}"
done
cp "${modules[0]}"/modules.{builtin*,order} "initrd/usr/lib/modules/${modules[0]##*/}"
depmod --basedir initrd "${modules[0]##*/}"
pack_cpio initrd | zstd --quiet >initrd.zst
# On a busy emulator, udev can take longer than the default 90 s to find the root.
printf %s 'console=ttyS0 quiet rw systemd.default_device_timeout_sec=10min' >cmdline

# The sections follow the stub's own, each at a multiple of its alignment.
stub=efi/usr/lib/systemd/boot/efi/linuxx64.efi.stub
header() { echo $((16#$(objdump -p $stub | awk -v name="$1" '$1 == name { print $2 }'))); }
address=$(($(header ImageBase) + $(header SizeOfImage))) alignment=$(header SectionAlignment) sections=()
for section in .osrel=initrd/usr/lib/os-release .cmdline=cmdline .initrd=initrd.zst .linux="$OUT/kernel"; do
    sections+=(--add-section "$section" --change-section-vma "${section%%=*}=$address")
    address=$((address + ($(stat -c %s "${section#*=}") / alignment + 1) * alignment))
done
objcopy "${sections[@]}" $stub "$OUT/uki.efi"

# systemd switches only to a root that has these.
cp initrd/usr/lib/os-release root/etc
ln -s ../bin/busybox root/sbin/init
mkdir root/run
cp -a root "$OUT"
