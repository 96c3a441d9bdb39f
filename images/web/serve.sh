#!/bin/sh
# Mounts the partition, notes this boot there, and serves it. init runs this again if it ends.
set -e
if ! grep -q '^/dev/vda ' /proc/mounts; then
    mount -t ext4 /dev/vda /mnt
    date >>/mnt/www/boots.txt
    sync
fi
echo "serving /mnt/www"
exec httpd -f -h /mnt/www
