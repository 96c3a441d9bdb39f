# shellcheck shell=bash
# Installs Debian's $SUITE with systemd, the cloud kernel and $PACKAGES on an ext4 disk.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

# Less than a disk's default overlay, so that the file system fills up before the overlay does.
free_mib=200

if [ "$(id -u)" != 0 ] && ! unshare --map-auto --map-root-user true; then
    echo "Installing Debian takes root or a user namespace. Install the package uidmap and check" \
        "that /etc/subuid and /etc/subgid have a line for $(id -un)." >&2
    exit 1
fi

# Has the initramfs copy the guest's `files` to the root. The folder /.hardtack tells the builder so.
add_initramfs_hooks=$(
    cat <<'SCRIPT'
set -e
mkdir -p "$1/etc/initramfs-tools/hooks" "$1/etc/initramfs-tools/scripts/init-bottom"
cd "$1/etc/initramfs-tools"
cat >hooks/hardtack <<'END'
#!/bin/sh
[ "$1" = prereqs ] || mkdir -p "$DESTDIR/.hardtack"
END
cat >scripts/init-bottom/hardtack <<'END'
#!/bin/sh
[ "$1" != prereqs ] && [ -e /.hardtack/install-files ] || exit 0
[ "$readonly" != y ] || mount -o remount,rw "$ROOT" "$rootmnt"
/.hardtack/install-files "$rootmnt"
[ "$readonly" != y ] || mount -o remount,ro "$ROOT" "$rootmnt"
END
chmod 755 hooks/hardtack scripts/init-bottom/hardtack
SCRIPT
)

# Has apt say what is wrong with $PACKAGES, such as a mistyped name, which a quiet mmdebstrap hides.
# shellcheck disable=SC2016 # the hook's shell expands these
explain_packages='set -f; APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get --simulate install $PACKAGES >/dev/null || true'

echo "Installing Debian $SUITE, which takes a few minutes"
mode=unshare
[ "$(id -u)" != 0 ] || mode=root
bootstrap "$SUITE" - --mode=$mode --variant=minbase --format=tar \
    --setup-hook="$add_initramfs_hooks" --extract-hook="$explain_packages" \
    --include="linux-image-cloud-amd64 systemd-sysv udev dbus login e2fsprogs iproute2 procps zstd" \
    --include="systemd-resolved libnss-myhostname openssh-server curl ca-certificates iputils-ping chrony $PACKAGES" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/'{info,locale,man}'/*' >root.tar

configure_network() {
    local units=etc/systemd/system
    mkdir -p etc/systemd/{network,resolved.conf.d,system-generators} $units/ssh.service.d
    # The machine ID is new at each boot, so the MAC is what keeps a lease.
    printf '%s\n' '[Match]' Driver=virtio_net '[Network]' DHCP=yes \
        '[DHCPv4]' ClientIdentifier=mac UseDomains=yes UseHostname=no UseMTU=yes \
        >etc/systemd/network/dhcp.network
    ln -s /usr/lib/systemd/system/systemd-networkd.service $units/multi-user.target.wants/
    # resolved only writes resolv.conf, and listens on nothing.
    printf '%s\n' '[Resolve]' DNSStubListener=no LLMNR=no MulticastDNS=no FallbackDNS= \
        >etc/systemd/resolved.conf.d/silent.conf
    ln -sf ../run/systemd/resolve/resolv.conf etc/resolv.conf

    # systemd writes the guest's `ssh_keys` to authorized_keys. Without any, no server runs.
    cat >$units/ssh.service.d/keys.conf <<'END'
[Unit]
ConditionPathExists=/root/.ssh/authorized_keys

[Service]
ImportCredential=hardtack.ssh_host_key
ExecStartPre=
ExecStartPre=/usr/local/sbin/make-host-key
END
    cat >usr/local/sbin/make-host-key <<'END'
#!/bin/sh -e
# The machine's state may give the key's 32 bytes. PKCS #8 puts 16 before them (RFC 8410, 10.3).
key=/etc/ssh/ssh_host_ed25519_key seed=$CREDENTIALS_DIRECTORY/hardtack.ssh_host_key
[ ! -e $key ] || exit 0
[ -e "$seed" ] || exec ssh-keygen -q -t ed25519 -N '' -f $key
umask 077
{ echo MC4CAQAwBQYDK2VwBCIEIA== | base64 -d; cat "$seed"; } | openssl pkey -inform DER -out $key
ssh-keygen -y -f $key >$key.pub
END
    chmod 755 usr/local/sbin/make-host-key
    echo 'HostKey /etc/ssh/ssh_host_ed25519_key' >etc/ssh/sshd_config.d/host-key.conf
    ln -s /dev/null etc/systemd/system-generators/systemd-ssh-generator
}

# The guest's name is its SKU number in SMBIOS. A name that was set in the guest stays.
configure_hostname() {
    local units=etc/systemd/system
    rm -f etc/hostname
    printf '127.0.0.1 localhost\n::1 localhost\n' >etc/hosts
    cat >$units/guest-name.service <<'END'
[Unit]
Description=Take the host name from SMBIOS
DefaultDependencies=no
ConditionPathExists=!/etc/hostname
Before=sysinit.target systemd-networkd.service

[Service]
Type=oneshot
ExecStart=sh -c 'n=$$(cat /sys/class/dmi/id/product_sku); echo "$${n:-debian}" >/proc/sys/kernel/hostname'
END
    mkdir -p $units/sysinit.target.wants
    ln -s ../guest-name.service $units/sysinit.target.wants/
}

# chrony follows the host's clock, which ptp_kvm shows, and uses no network.
configure_clock() {
    echo ptp_kvm >etc/modules-load.d/host-clock.conf
    printf '%s\n' 'refclock PHC /dev/ptp0 poll 4 dpoll 4 filter 1' 'makestep 0.5 -1' 'cmdport 0' \
        'confdir /etc/chrony/conf.d' >etc/chrony/chrony.conf
    mkdir -p etc/systemd/system/chrony.service.d
    printf '%s\n' '[Unit]' ConditionPathExists=/dev/ptp0 >etc/systemd/system/chrony.service.d/host.conf
}

configure() {
    mkdir root
    tar --extract --numeric-owner --file root.tar --directory root
    cd root || return
    # fakeroot keeps a file readable for mke2fs only if it has seen its mode being set.
    find . -type f -perm 000 -exec chmod 000 {} +

    # The hypervisor loads these itself; on the disk they would only make the image larger.
    mv boot/vmlinuz-* "$OUT/kernel"
    mv boot/initrd.img-* "$OUT/initrd"
    rm -f vmlinuz{,.old} initrd.img{,.old}

    configure_hostname
    echo '/dev/vda / ext4 defaults 0 1' >etc/fstab
    # An empty file gets a new ID at each boot, without counting as a first boot (machine-id(5)).
    : >etc/machine-id
    rm -f var/lib/dbus/machine-id var/lib/systemd/random-seed etc/ssh/ssh_host_*
    # Without this folder the journal stays in /run, instead of filling the overlay.
    rm -rf var/log/journal
    # Otherwise systemd rebuilds, at each boot, caches that are up to date.
    touch etc/.updated var/.updated
    # On a busy emulator, udev can take longer than the default 90 s to find the console.
    mkdir -p etc/systemd/system.conf.d
    printf '%s\n' '[Manager]' Default{TimeoutStart,DeviceTimeout}Sec=10min \
        >etc/systemd/system.conf.d/patience.conf
    # A guest has no screen.
    rm -f etc/systemd/system/getty.target.wants/getty@tty1.service

    # Root's password stays locked: the serial console alone lets a user in without one.
    mkdir -p etc/systemd/system/serial-getty@ttyS0.service.d
    cat >etc/systemd/system/serial-getty@ttyS0.service.d/no-password.conf <<'END'
[Service]
ExecStart=
ExecStart=-/sbin/agetty -o '-f -- \\u' --noreset --noclear --keep-baud 115200 - ${TERM}
END
    printf 'Log in as root. This console asks for no password.\n\n' >>etc/issue

    configure_network
    configure_clock

    : >"$OUT/disk"
    # The kernel would zero lazy inode tables after mounting, through the overlay.
    mke2fs -q -t ext4 -b 4096 -m 0 -J size=8 -E lazy_itable_init=0,root_owner=0:0 -L debian -d . \
        "$OUT/disk" "$(($(du -sm . | cut -f 1) + free_mib))M"
}

echo "Making the disk"
free_mib=$free_mib fakeroot bash -euo pipefail -c "$(declare -f configure configure_{clock,hostname,network}); configure"
echo root=/dev/vda >"$OUT/cmdline"
