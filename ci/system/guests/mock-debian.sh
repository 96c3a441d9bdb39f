# shellcheck shell=bash
# Makes archives that are laid out like Debian's, for the suite `mock`: `good`, and one for each kind
# of damage. Their keyring has two keys. Prints the fingerprint of the one that is to be trusted.

GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'gpgconf --kill gpg-agent; rm -rf "$GNUPGHOME"' EXIT
for name in archive foreign; do
    gpg --quiet --batch --passphrase '' --quick-generate-key $name ed25519 sign never
done

# package POCKET NAME VERSION: adds a package of the folder `root`, with its version in /NAME.
package() {
    local file=pool/$2_${3#*:}.deb folder=good/dists/$1/main/binary-amd64
    mkdir -p root good/pool "$folder"
    echo "$3" >"root/$2"
    tar -C root -cJf data.tar.xz .
    ar rc "good/$file" data.tar.xz
    rm -r root
    printf 'Package: %s\nVersion: %s\nFilename: %s\nSHA256: %.64s\n\n' \
        "$2" "$3" "$file" "$(sha256sum "good/$file")" >>"$folder/Packages"
}

# release ARCHIVE POCKET KEY EXPIRY
release() {
    local index=main/binary-amd64/Packages folder=$1/dists/$2
    xz -fk "$folder/$index"
    printf 'Codename: %s\nValid-Until: %s\nSHA256:\n %.64s 0 %s\n' \
        "$2" "$(date -Ru --date="$4")" "$(sha256sum "$folder/$index.xz")" $index.xz |
        gpg --clearsign --local-user "$3" >"$folder/InRelease"
}

mkdir -p root/usr/share/keyrings
gpg --export >root/usr/share/keyrings/debian-archive-keyring.pgp
package mock debian-archive-keyring 1
package mock updated 1.9-1
package mock-updates updated 1.10-1
package mock-security updated 1.10~rc1-1
package mock kept 1:1-1
package mock-security kept 2-1
package mock patched 1-1
package mock-security patched 1-1+deb13u1
for pocket in mock{,-updates,-security}; do release good "$pocket" archive tomorrow; done

for damage in package index foreign suite expired edited prefixed doubled; do cp -r good $damage; done
cp good/pool/patched_1-1.deb package/pool/patched_1-1+deb13u1.deb
release foreign mock-security foreign tomorrow
release expired mock-security archive yesterday
security=dists/mock-security
cp -r good/dists/mock/. suite/$security
# These have another index, and try in their several ways to pass it off as signed.
for damage in index edited prefixed doubled; do
    echo >>$damage/$security/main/binary-amd64/Packages
    release $damage mock-security foreign tomorrow
done
cp {good,index}/$security/InRelease
unsigned=$(sed '/BEGIN PGP SIGNATURE/,$d' edited/$security/InRelease)
{ echo "$unsigned" && sed -n '/BEGIN PGP SIGNATURE/,$p' good/$security/InRelease; } >edited/$security/InRelease
{ sed 1,3d <<<"$unsigned" && cat good/$security/InRelease; } >prefixed/$security/InRelease
cat good/$security/InRelease >>doubled/$security/InRelease

gpg --with-colons --list-keys archive 2>/dev/null | awk -F : '$1 == "fpr" { print $10 }'
