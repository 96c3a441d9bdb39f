#!/bin/sh
# The BusyBox guest's start-up script.
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
hostname busybox
while read -r module; do
    insmod "/lib/modules/$module"
done </etc/modules
