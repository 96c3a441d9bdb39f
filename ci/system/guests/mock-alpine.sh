# shellcheck shell=bash
# Makes mirrors that are laid out like Alpine's: `good`, and one for each kind of damage. The key that
# is to be trusted is left in `keys`. Each package installs /usr/share/mock/NAME.

mkdir -p keys
for name in alpine foreign; do openssl genrsa -out $name.rsa 2048 2>/dev/null; done
openssl rsa -in alpine.rsa -pubout -out keys/mock.rsa.pub 2>/dev/null

# Prints a gzip stream of a tar archive of the files, without the blocks that end an archive.
segment() { tar --format=ustar --owner=0 --group=0 -b 1 -c "$@" | head -c -1024 | gzip -n; }

# signature FILE KEY
signature() {
    openssl dgst -sha1 -sign "$2.rsa" -out .SIGN.RSA.mock.rsa.pub "$1"
    segment .SIGN.RSA.mock.rsa.pub
}

# package REPOSITORY NAME [INDEX_LINE]...
package() {
    local folder=good/v3.23/$1/x86_64 name=$2 file=usr/share/mock/$2 line
    local -A keys=([D]=depend [p]=provides [i]=install_if [k]=provider_priority)
    mkdir -p "$folder" root/usr/share/mock
    echo "$name" >"root/$file"
    tar -C root --owner=0 --group=0 --no-recursion --format=pax \
        --pax-option="APK-TOOLS.checksum.SHA1:=$(sha1sum "root/$file" | cut -c -40)" \
        -c usr usr/share usr/share/mock "$file" | gzip -n >"$name.data"
    printf 'pkgname = %s\npkgver = 1-r0\narch = x86_64\nsize = 4096\ndatahash = %.64s\n' \
        "$name" "$(sha256sum "$name.data")" >.PKGINFO
    for line in "${@:3}"; do echo "${keys[${line%%:*}]} = ${line#*:}"; done >>.PKGINFO
    printf '#!/bin/sh\necho %s >>/usr/share/mock/scripts\n' "$name" >.post-install
    segment .PKGINFO .post-install >"$name.control"
    signature "$name.control" alpine | cat - "$name".{control,data} >"$folder/$name-1-r0.apk"
    printf '%s\n' "C:Q1$(openssl dgst -sha1 -binary "$name.control" | base64)" "P:$name" V:1-r0 A:x86_64 \
        "S:$(stat -c %s "$folder/$name-1-r0.apk")" I:4096 "${@:3}" '' >>"$1.index"
}

# index MIRROR REPOSITORY KEY
index() {
    cp "$2.index" APKINDEX
    tar -czf index.tar.gz APKINDEX
    signature index.tar.gz "$3" | cat - index.tar.gz >"$1/v3.23/$2/x86_64/APKINDEX.tar.gz"
}

package main alpine-base D:openrc
package main openrc
package main libgreet p:so:libgreet.so.1=1
package main words-few p:words k:100
package main words-all p:words k:10
package community greet 'D:so:libgreet.so.1 words !rival'
package community greet-openrc 'i:openrc greet=1-r0'
package community greet-doc 'i:docs greet=1-r0'
package community rival
index good main alpine
index good community alpine

for damage in package data index foreign; do cp -r good $damage; done
community=v3.23/community/x86_64
cp good/$community/rival-1-r0.apk package/$community/greet-1-r0.apk
signature greet.control alpine | cat - greet.control rival.data >data/$community/greet-1-r0.apk
signature index.tar.gz alpine | cat - <(tar -cz APKINDEX main.index) >index/$community/APKINDEX.tar.gz
index foreign community foreign
