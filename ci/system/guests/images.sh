# shellcheck shell=bash
# Makes the OCI layout `layout`, with the images `nginx` and `postgres`. They are configured like the
# usual images of those names. `client` is PostgreSQL's files, from which a test runs psql.

# shellcheck source=images/guests/debian-archive.sh
. ./debian-archive.sh

unpack "$SUITE" base busybox-static libc6 libpcre2-8-0 libssl3t64 libzstd1 zlib1g
mkdir -p base/{etc,run,usr/sbin}
ln -s usr/{bin,lib,lib64,sbin} base
for applet in sh sync; do ln -s busybox base/usr/bin/$applet; done
printf '%s\n' root:x:0:0::/root: postgres:x:999:999::/var/lib/postgresql: nobody:x:65534:65534::/: >base/etc/passwd
printf '%s\n' root:x:0: postgres:x:999: nogroup:x:65534: >base/etc/group

unpack "$SUITE" nginx nginx nginx-common libnginx-mod-stream libcrypt1
ln -s /dev/stdout nginx/var/log/nginx/access.log

unpack "$SUITE" postgres postgresql-17 postgresql-client-17 tzdata \
    lib{pq5,icu76,xml2,lz4-1,lzma5,xxhash0,stdc++6,gcc-s1,readline8t64,tinfo6,ldap2,sasl2-2,pam0g,audit1} \
    lib{cap-ng0,cap2,systemd0,selinux1,gssapi-krb5-2,krb5-3,k5crypto3,krb5support0,com-err2,keyutils1}
rm -r postgres/usr/lib/postgresql/17/lib/bitcode
install -D postgres-entrypoint.sh postgres/usr/local/bin/entrypoint
mkdir -p data/{var/lib/postgresql/data,var/run/postgresql}

# layer IMAGE OWNER FOLDER PATH...
layer() {
    tar --create --file layer.tar --owner="$2" --group="$2" --numeric-owner -C "$3" "${@:4}"
    umoci raw add-layer --image "$OUT/layout:$1" layer.tar
}
umoci init --layout "$OUT/layout"
for image in nginx postgres; do
    umoci new --image "$OUT/layout:$image"
    layer $image 0 base .
    layer $image 0 $image .
done
layer postgres 999 data var/lib/postgresql var/run/postgresql

umoci config --image "$OUT/layout:nginx" --config.stopsignal SIGQUIT \
    --config.cmd={nginx,-g,'daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;'}
umoci config --image "$OUT/layout:postgres" --config.stopsignal SIGINT --config.user postgres \
    --config.entrypoint entrypoint --config.cmd={postgres,-h,'*'} --config.volume /var/lib/postgresql/data \
    --config.env={PGDATA=/var/lib/postgresql/data,PATH=/usr/local/bin:/usr/bin:/usr/lib/postgresql/17/bin}
umoci gc --layout "$OUT/layout"
cp -a base "$OUT/client"
cp -a postgres/. "$OUT/client"
