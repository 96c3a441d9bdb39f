#!/bin/sh
# Usage: assemble.sh FOLDER
#
# Leaves the benchmark's guest and its appliance file in FOLDER.
set -eu
here=$(dirname "$0")
as --64 "$here/exits.s" -o "$1/exits.o"
ld -N -Ttext-segment 0x200000 --no-warn-rwx-segments "$1/exits.o" -o "$1/exits.elf"
cp "$here/appliance.toml" "$1"
