# shellcheck shell=bash
# Takes the guests' firmware from Debian's $SUITE, unmodified:
#
#   uefi  OVMF, as its flash has it: an empty store of variables, and then the code
#   bios  SeaBIOS

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
unpack "$SUITE" packages ovmf seabios
cat packages/usr/share/OVMF/OVMF_{VARS,CODE}_4M.fd >"$OUT/uefi"
cp packages/usr/share/seabios/bios-256k.bin "$OUT/bios"
