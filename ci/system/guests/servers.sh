# shellcheck shell=bash
# Unpacks the servers that a host talks to, with their libraries. Installed, they would take over this
# machine's log and clock.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

unpack "$SUITE" "$OUT/servers" rsyslog chrony victoria-metrics nginx libc6 libcap2 libcrypt1 libestr0 libfastjson4 libffi8 libgmp10 \
    libgnutls30t64 libhogweed6t64 libidn2-0 libnettle8t64 libp11-kit0 libseccomp2 libsystemd0 \
    libpcre2-8-0 libssl3t64 libtasn1-6 libunistring5 libuuid1 libzstd1 zlib1g
