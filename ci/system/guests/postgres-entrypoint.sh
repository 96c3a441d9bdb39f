#!/bin/sh
# Makes the database at the first start, as the usual image's entrypoint does.
set -e
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --pwfile=/tmp/password --no-locale
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
    sync
fi
exec "$@"
