# shellcheck shell=bash
# Takes `linux` and `initrd.gz`, unmodified, from Debian's netboot installer, and makes the folder
# `mirror`, an unsigned archive of $SUITE from which that installs systemd, the cloud kernel and GRUB.
#
# Not every copy of Debian's archive has the udebs of partman, grub-installer and finish-install. So
# the mirror has two steps of our own in their place, installer-disk.sh and installer-loader.sh.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
unpack "$SUITE" netboot "debian-installer-$VERSION-netboot-amd64"
cp netboot/usr/lib/debian-installer/images/*/amd64/text/debian-installer/amd64/{linux,initrd.gz} "$OUT"

verified=debian-indexes/$SUITE/$SUITE
upstream=$(<"$verified.list.mirror")
dist=$OUT/mirror/dists/$SUITE
debs=main/binary-amd64/Packages udebs=main/debian-installer/binary-amd64/Packages
mkdir -p "$dist"/{${debs%/*},${udebs%/*}} "$OUT/mirror/pool"

# stanzas INDEX NAME...: prints those packages' entries.
stanzas() {
    awk -v RS= -v ORS='\n\n' -v names=" ${*:2} " 'index(names, " " $2 " ")' "$1"
}

# closure INDEX NAME...: prints those names, the required packages' and those of all that they depend
# on. Of alternatives it takes the first, unless another is taken already.
closure() {
    awk -v RS= -F '\n' -v names="${*:2}" '
        function take(name,    count, provided, i) {
            if (name in taken || !(name in depends)) return
            taken[queue[++last] = name]
            count = split(provides[name], provided, ",")
            for (i = 1; i <= count; i++) taken[provided[i]]
        }
        {
            name = substr($1, length("Package: ") + 1); depends[name] = ""
            for (i = 2; i <= NF; i++) {
                value = $i
                if (value == "Priority: required") names = names " " name
                if (!sub(/^((Pre-)?Depends|Provides): /, "", value)) continue
                gsub(/\([^)]*\)|:any| /, "", value)
                if ($i ~ /^Provides/) provides[name] = value; else depends[name] = depends[name] "," value
            }
        }
        END {
            count = split(names, wanted, " ")
            for (i = 1; i <= count; i++) take(wanted[i])
            for (at = 1; at <= last; at++) {
                print queue[at]
                count = split(depends[queue[at]], wanted, ",")
                for (i = 1; i <= count; i++) {
                    satisfied = 0
                    for (j = split(wanted[i], choices, "|"); j; j--) satisfied += choices[j] in taken
                    if (!satisfied) take(choices[1])
                }
            }
        }' "$1"
}

# Downloads the packages that the mirror's index $1 lists.
download() {
    local path hash
    awk '/^Filename: / { path = $2 } /^SHA256: / { print path, $2 }' "$dist/$1" | while read -r path hash; do
        mkdir -p "$OUT/mirror/${path%/*}"
        archive_get_checked "$upstream/$path" "$OUT/mirror/$path" "$hash"
    done
}

# add_udeb FOLDER FIELD...: packs the folder as a udeb of that name, which the installer will load.
add_udeb() {
    local path=pool/$1.udeb
    mkdir -p "$1/DEBIAN"
    printf '%s\n' "Package: $1" 'Version: 1' 'Architecture: amd64' 'Maintainer: Hardtack' \
        'Section: debian-installer' 'Priority: standard' "Description: $1" "${@:2}" >"$1/DEBIAN/control"
    dpkg-deb --root-owner-group -Zgzip --build "$1" "$OUT/mirror/$path" >/dev/null
    cat "$1/DEBIAN/control" - >>"$dist/$udebs" <<END
Filename: $path
Size: $(stat -c %s "$OUT/mirror/$path")
MD5sum: $(md5sum <"$OUT/mirror/$path" | cut -d ' ' -f 1)
SHA256: $(sha256sum <"$OUT/mirror/$path" | cut -d ' ' -f 1)

END
}

# The installer talks to debconf in UTF-8, which takes debconf-i18n.
mapfile -t system < <(closure "$verified.list" usr-is-merged systemd-sysv linux-image-cloud-amd64 \
    debconf-i18n busybox zstd grub-efi-amd64 efibootmgr)
stanzas "$verified.list" "${system[@]}" >"$dist/$debs"
download $debs

archive_get_checked "$upstream/dists/$SUITE/$udebs.xz" udebs.xz \
    "$(awk -v name=$udebs.xz '$3 == name && length($1) == 64 { print $1 }' "$verified.release")"
xz -d udebs.xz
release=$(gzip -dc "$OUT/initrd.gz" | cpio --quiet --list | sed -n 's,^lib/modules/\([^/]*\)$,\1,p')
# virtio_blk is among the SCSI modules, which depend on those for ATA and CD-ROMs.
modules=({ata,cdrom-core,efi,ext4,scsi}-modules-"$release"-di)
stanzas udebs base-installer bootstrap-base "${modules[@]}" >"$dist/$udebs"
download $udebs

# Debian builds the udeb and the deb of debootstrap from the same files.
unpack "$SUITE" debootstrap-udeb debootstrap
add_udeb debootstrap-udeb

unpack "$SUITE" disk-step fdisk libfdisk1 libsmartcols1 e2fsprogs libext2fs2 libcom-err2 dosfstools
rm -r disk-step/usr/share
install -D installer-disk.sh disk-step/DEBIAN/postinst
add_udeb disk-step 'Installer-Menu-Item: 4200' 'Depends: ext4-modules, scsi-modules' \
    'Provides: mounted-partitions, created-fstab, di-utils-mapdevfs'

install -D installer-loader.sh loader-step/DEBIAN/postinst
add_udeb loader-step 'Installer-Menu-Item: 7400' 'Depends: efi-modules, installed-base'

cd "$dist" || exit
echo 'Architecture: amd64' >${debs%/*}/Release
{
    printf '%s\n' 'Suite: stable' "Codename: $SUITE" "Date: $(date -Ru -d @0)" 'Architectures: amd64' \
        'Components: main' SHA256:
    for index in $debs $udebs; do
        echo " $(sha256sum <"$index" | cut -d ' ' -f 1) $(stat -c %s "$index") $index"
    done
} >Release
ln -s "$SUITE" ../stable
