#!/bin/sh
# The updater's init: writes each new file at a URL to the disk for updates. The host decides whether that
# is an image to run. There is no shell, and nothing listens.
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
while read -r module; do
    insmod "/lib/modules/$module"
done </etc/modules
watchdog -T 120 -t 20 /dev/watchdog

button=$(grep -l 'Power Button' /sys/class/input/event*/device/name | cut -d / -f 5 | head -n 1)
{
    dd if="/dev/input/$button" of=/dev/null bs=24 count=1 2>/dev/null
    poweroff -f
} &

for nic in /sys/class/net/eth*; do
    ip link set "${nic##*/}" up
    udhcpc -b -t 5 -T 1 -A 3 -O mtu -s /etc/dhcp -i "${nic##*/}" >/dev/null 2>&1
done

read -r every spread url </etc/update

get() {
    curl --silent --show-error --location --globoff --proto =http,https --cacert /etc/ca.pem \
        --connect-timeout 30 --speed-time 120 --write-out '%output{/tmp/status}%{response_code}' "$@" --url "$url"
}

# Sets `version` to what the server says of its file, and fails if it does not answer. A server that says
# nothing has a new one each time.
look() {
    get --head --output /tmp/headers || return
    version=$(grep -iE '^(etag|last-modified):' /tmp/headers || cat /proc/sys/kernel/random/uuid)
}

# Fails with 1 if the download does, and with 2 if the host refuses the image.
fetch() {
    { get --fail; echo $? >/tmp/result; } | dd of=/dev/vda bs=1M iflag=fullblock 2>/dev/null
    [ "$(cat /tmp/result)" = 0 ] || return 1
    dd if=/dev/null of=/dev/vda conv=fsync 2>/dev/null || return 2
}

# A trial does not wait for long, so the first answer is asked for more often.
until look; do sleep $((every < 15 ? every : 15)); done
echo 'the server answers'

# A file that is refused is tried again after 1, 2, 4 and so on up to 256 polls.
seen='' wait=0 pause=1
while :; do
    if [ "$(cat /tmp/status)" = 404 ]; then
        [ "$seen" = none ] || echo 'the server has no such file'
        seen=none
    else
        if [ "$version" != "$seen" ]; then
            seen=$version wait=0 pause=1
            sleep $(($(od -An -N4 -tu4 /dev/urandom) % (spread + 1)))
        fi
        if [ $wait = 0 ]; then
            fetch
            case $? in
            0) wait=-1 ;;
            2) wait=$pause pause=$((pause < 256 ? pause * 2 : pause)) ;;
            esac
        fi
        [ $wait -le 0 ] || wait=$((wait - 1))
    fi
    sleep "$every"
    until look; do sleep "$every"; done
done
