# shellcheck shell=bash
# Takes `initrd.gz`, unmodified, from Debian's netboot installer, and makes the folder `mirror`, an
# unsigned archive of $SUITE from which that installs systemd, the cloud kernel and GRUB.
#
# Not every copy of Debian's archive has the udebs with the netboot kernel's modules. So `linux` is the
# cloud kernel, and `modules` is a second initrd with its drivers.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
unpack "$SUITE" netboot "debian-installer-$VERSION-netboot-amd64"
cp netboot/usr/lib/debian-installer/images/*/amd64/text/debian-installer/amd64/initrd.gz "$OUT"

unpack_kernel "$SUITE" kernel
cp kernel/boot/vmlinuz-* "$OUT/linux"
modules=$(echo kernel/usr/lib/modules/*)
files=$(module_files "$PWD/$modules" virtio_pci virtio_blk virtio_net efivarfs ext4 vfat nls_ascii nls_cp437)
for file in $files "$PWD/$modules"/modules.{builtin,builtin.modinfo,order}; do
    install -D -m 644 "$file" "drivers/${file#"$PWD/kernel/"}"
done
depmod --basedir drivers/usr "${modules##*/}"
pack_cpio drivers >"$OUT/modules"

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

# Reads lines of a SHA-256 and a path, and copies those files into the mirror.
download() {
    local hash path
    while read -r hash path; do
        mkdir -p "$OUT/mirror/${path%/*}"
        archive_get "$upstream/$path" "$OUT/mirror/$path"
        has_sha256 "$OUT/mirror/$path" "$hash" ||
            archive_error "$upstream/$path does not have the SHA-256 $hash." \
                "Fetch again, or set DEBIAN_MIRROR to another mirror."
    done
}

# Prints the entry of the mirror's udeb $1, with a priority that has the installer load it unasked.
udeb_stanza() {
    dpkg-deb --field "$1" | grep -v '^Priority: '
    printf '%s\n' 'Priority: standard' "Filename: $1" "Size: $(stat -c %s "$1")" \
        "MD5sum: $(md5sum <"$1" | cut -d ' ' -f 1)" "SHA256: $(sha256sum <"$1" | cut -d ' ' -f 1)" ''
}

# The installer talks to debconf in UTF-8, which takes debconf-i18n.
mapfile -t system < <(closure "$verified.list" systemd-sysv login linux-image-cloud-amd64 \
    debconf-i18n busybox zstd e2fsprogs grub-efi-amd64 efibootmgr)
stanzas "$verified.list" "${system[@]}" >"$dist/$debs"
awk '/^Filename: / { path = $2 } /^SHA256: / { print $2, path }' "$dist/$debs" | download
grep -v '^#' installer-udebs.txt | download

# Not every copy of the archive has e2fsprogs-udeb either, so it is made from the debs.
unpack "$SUITE" e2fsprogs e2fsprogs libext2fs2t64 libcom-err2
rm -r e2fsprogs/usr/share
mkdir e2fsprogs/DEBIAN
printf '%s\n' 'Package: e2fsprogs-udeb' 'Version: 1' 'Architecture: amd64' 'Maintainer: Hardtack' \
    'Section: debian-installer' 'Description: e2fsprogs' >e2fsprogs/DEBIAN/control
dpkg-deb --root-owner-group -Zgzip --build e2fsprogs "$OUT/mirror/pool/e2fsprogs-udeb.udeb" >/dev/null

cd "$OUT/mirror" || exit
shopt -s globstar
for udeb in pool/**/*.udeb; do udeb_stanza "$udeb"; done >"$dist/$udebs"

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
