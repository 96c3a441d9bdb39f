#!/bin/sh
# The init of a driver guest: bridges the NIC that it has been given to its virtio NIC, which is the
# host's uplink. It has no address and no shell. If it fails, the kernel panics and the guest restarts.
set -e
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

# The first function that is passed to a guest.
nic=/sys/bus/pci/devices/0000:00:0a.0
virtio=/sys/bus/virtio

# The host takes its uplink to have a link while the virtio NIC has a driver, so none may bind early.
echo 0 >$virtio/drivers_autoprobe
modprobe -a pvpanic-mmio i6300esb button evdev virtio_pci virtio_net bridge
watchdog -T 30 -t 5 /dev/watchdog

# Any event of the power button ends the guest, after a second for the host's last frames.
button=$(grep -l 'Power Button' /sys/class/input/event*/device/name | cut -d / -f 5 | head -n 1)
{
    dd if="/dev/input/$button" of=/dev/null bs=24 count=1 2>/dev/null
    sleep 1
    poweroff -f
} &

for device in "$virtio"/devices/*; do
    read -r kind <"$device/device"
    [ "$kind" = 0x0001 ] || continue
    if [ -e "$nic/${device##*/}" ]; then
        echo "${device##*/}" >$virtio/drivers_probe
    else
        uplink=${device##*/}
    fi
done

while read -r module; do
    # shellcheck disable=SC2086 # a name, and its options
    modprobe $module || echo "cannot load $module: correct driver_modules"
done </etc/modules
read -r alias <$nic/modalias
modprobe -q "$alias" || true

# Prints the first network interface of the device $1.
interface() {
    for path in "$1"/net/* "$1"/*/net/*; do
        [ ! -e "$path" ] || { echo "${path##*/}" && return; }
    done
    return 1
}

# Some drivers register their interface only after their probe, and some load firmware to open it.
tries=0
until port=$(interface $nic) && ip link set "$port" up 2>/dev/null; do
    tries=$((tries + 1))
    if [ $tries = 10 ]; then
        dmesg | grep -e 0000:00:0a.0 | tail -n 10
        echo "no driver has brought up $alias: see to driver_firmware and driver_modules, or name another nic"
    fi
    sleep $((tries < 10 ? 1 : 10))
done
echo "$(basename "$(readlink "/sys/class/net/$port/device/driver")") drives the NIC"

ip link add bridge type bridge
# To snoop, the bridge would join a group, and so send frames of its own.
echo 0 >/sys/class/net/bridge/bridge/multicast_snooping
# A NIC that the host has no way to reset may keep the last boot's rings until its driver closes it.
ip link set "$port" down
ip link set "$port" master bridge
ip link set "$port" up
ip link set bridge up

had_carrier=0
while :; do
    read -r carrier <"/sys/class/net/$port/carrier"
    case $had_carrier$carrier in
    01)
        echo "$uplink" >$virtio/drivers/virtio_net/bind
        inner=$(interface "$virtio/devices/$uplink")
        ip link set "$inner" master bridge
        ip link set "$inner" up
        ;;
    10) echo "$uplink" >$virtio/drivers/virtio_net/unbind ;;
    esac
    had_carrier=$carrier
    sleep 1
done
