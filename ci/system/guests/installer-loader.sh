#!/bin/sh
# The installer's step in place of grub-installer and finish-install. GRUB goes to \EFI\debian only, so
# nothing but its boot entry leads the firmware to it.
set -e
# shellcheck source=/dev/null
. /usr/share/debconf/confmodule

apt-install grub-efi-amd64 efibootmgr
mkdir -p /target/etc/default/grub.d /target/etc/systemd/system.conf.d
printf '%s\n' GRUB_TIMEOUT=0 GRUB_TERMINAL=console GRUB_DISABLE_RECOVERY=true \
    GRUB_CMDLINE_LINUX=console=ttyS0 >/target/etc/default/grub.d/serial.cfg
# On a busy emulator, udev can take longer than the default 90 s to find a device.
printf '%s\n' '[Manager]' DefaultTimeoutStartSec=10min DefaultDeviceTimeoutSec=10min \
    >/target/etc/systemd/system.conf.d/patience.conf

modprobe efivarfs
in-target sh -ec 'mount -t efivarfs efivarfs /sys/firmware/efi/efivars
    grub-install; update-grub; passwd --delete root'

exec /lib/debian-installer/exit
