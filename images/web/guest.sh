# shellcheck shell=bash
# Takes the BusyBox guest as it is, and makes the file system that its partition starts with.

cp busybox/kernel busybox/initrd "$OUT"
install -D -m 644 index.html data/www/index.html
: >"$OUT/data"
mke2fs -q -t ext4 -b 4096 -E root_owner=0:0 -L web-data -d data "$OUT/data" 16M
