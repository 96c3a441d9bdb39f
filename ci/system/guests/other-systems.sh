# shellcheck shell=bash
# Takes programs that are not Linux from Debian's $SUITE, unmodified:
#
#   memtest.efi, ipxe.efi, shell.efi  Memtest86+, iPXE and UEFI's shell, as EFI programs
#   xen, gnumach                      Xen and GNU Mach, as Multiboot kernels
#   dom0                              Linux for Xen to start, which the cloud kernel cannot be

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
get_indexes "$SUITE"
linux=$(newest linux-image-amd64 Depends "${indexes[@]}")
unpack "$SUITE" packages memtest86+ ipxe efi-shell-x64 xen-hypervisor-4.20-amd64 \
    gnumach-image-1.8-amd64-up "${linux%% *}"
cp packages/boot/memtest86+x64.efi "$OUT/memtest.efi"
cp packages/usr/lib/ipxe/ipxe-amd64.efi "$OUT/ipxe.efi"
cp packages/usr/share/efi-shell-x64/shellx64.efi "$OUT/shell.efi"
gzip -dc packages/boot/xen-*-amd64.gz >"$OUT/xen"
gzip -dc packages/boot/gnumach-*.gz >"$OUT/gnumach"
cp packages/boot/vmlinuz-* "$OUT/dom0"
