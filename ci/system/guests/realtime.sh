# shellcheck shell=bash
# Makes the kernel and the initramfs of the benchmark's workloads. The initramfs has no init and no
# modules, as Bochs is slow to load them.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

echo "Downloading packages from Debian $SUITE"
get_indexes "$SUITE"
[[ $(newest linux-image-rt-amd64 Depends "${indexes[@]}") =~ linux-image-[^\ ,]+ ]] ||
    archive_error "Debian $SUITE has no PREEMPT_RT kernel."
unpack "$SUITE" packages "${BASH_REMATCH[0]}" busybox-static rt-tests nginx apache2-utils \
    libc6 libgcc-s1 libnuma1 libcrypt1 libpcre2-8-0 libssl3t64 zlib1g libzstd1 \
    libapr1t64 libaprutil1t64 libexpat1 libuuid1
cp packages/boot/vmlinuz-* "$OUT/kernel"

mkdir -p root/{bin,dev,etc,lib,lib64,proc,sbin,sys,tmp,usr/bin,usr/sbin}

# take FILE FOLDER: copies a program or a library, and the libraries that it needs.
take() {
    local library
    cp "$1" "$2"
    for library in $(objdump -p "$1" | awk '$1 == "NEEDED" { print $2 }'); do
        [ -e "root/lib/$library" ] || take "packages/usr/lib/x86_64-linux-gnu/$library" root/lib
    done
}
for program in bin/{busybox,cyclictest,hackbench,ab} sbin/nginx; do
    take "packages/usr/$program" root/bin
done
# glibc loads this by name to cancel a thread.
take packages/usr/lib/x86_64-linux-gnu/libgcc_s.so.1 root/lib
ln -s ../lib/ld-linux-x86-64.so.2 root/lib64
ln -s busybox root/bin/sh
echo 'root:*:0:0:root:/:/bin/sh' >root/etc/passwd
echo 'root:*:0:' >root/etc/group

pack_cpio root >"$OUT/initrd"
