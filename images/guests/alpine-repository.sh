# shellcheck shell=bash
# For recipes that take packages from Alpine's repositories. apk-v2(5) describes the formats.

repository_error() {
    printf '%s\n' "$@" >&2
    exit 1
}

# repository_get URL FILE
repository_get() {
    curl --silent --show-error --fail --location --globoff --retry 2 --connect-timeout 20 \
        --speed-time 60 --max-filesize 2000000000 --url "$1" --output "$2" ||
        repository_error "Cannot download $1" "Check the network, or set ALPINE_MIRROR to another mirror."
}

# split_gzip FILE FIRST REST: writes the file's first gzip stream to FIRST, and the others to REST.
# Only inflating a stream tells where it ends, so the first few gzip headers are tried in turn.
split_gzip() {
    local offset
    # shellcheck disable=SC2013 # each line is a number
    for offset in $(LC_ALL=C grep -abo $'\x1f\x8b\x08' "$1" | awk -F : 'NR > 1 && NR < 16 { print $1 }'); do
        head -c "$offset" "$1" >"$2"
        gzip -t <"$2" 2>/dev/null || continue
        tail -c +$((offset + 1)) "$1" >"$3"
        return
    done
    return 1
}

# is_signed FILE KEYS REST: whether a key in the folder KEYS signed the rest of FILE, left in REST.
is_signed() {
    local key scheme
    split_gzip "$1" "$1.signatures" "$3" || return
    for key in "$2"/*; do
        for scheme in RSA:sha1 RSA256:sha256 RSA512:sha512; do
            tar -xzOf "$1.signatures" ".SIGN.${scheme%:*}.${key##*/}" >"$1.signature" 2>/dev/null &&
                openssl dgst "-${scheme#*:}" -verify "$key" -signature "$1.signature" "$3" &>/dev/null &&
                return
        done
    done
    return 1
}

# has_checksum PACKAGE CHECKSUM: the index has the hash of the control stream, and that the data's.
has_checksum() {
    split_gzip "$1" apk/signatures apk/rest && split_gzip apk/rest apk/control apk/data &&
        [ "Q1$(openssl dgst -sha1 -binary apk/control | base64)" = "$2" ] &&
        [ "$(tar -xzOf apk/control .PKGINFO | sed -n 's/^datahash = //p')  -" = "$(sha256sum <apk/data)" ]
}

# resolve NAMES INDEX...
# Chooses the packages that `apk add NAMES` may want. Writes their entries to apk/APKINDEX and the
# packages that NAMES stand for to apk/world, and prints INDEX ARCH FILE CHECKSUM for each.
resolve() {
    awk -v names="$1" '
        function bare(dependency) { sub(/[<>=~].*/, "", dependency); return dependency }
        # A package of that very name comes first, and then the highest provider priority.
        function offer(name, priority) {
            if (!(name in provider) || priority > best[name]) { provider[name] = NR; best[name] = priority }
        }
        function choose(id,    count, list) {
            if (id in chosen) return
            chosen[id]; queue[++queued] = id
            for (count = split(field[id, "P"] " " field[id, "p"], list, " "); count; count--)
                present[bare(list[count])] = id
        }
        function need(dependency, by,    name) {
            name = bare(dependency)
            if (!(name in provider)) {
                print "Alpine has no package named " name by "." >"/dev/stderr"
                exit 1
            }
            if (!(name in present)) choose(dependency in provider ? provider[dependency] : provider[name])
            return present[name]
        }
        function is_triggered(id,    count, list, negated) {
            for (count = split(field[id, "i"], list, " "); count; count--) {
                negated = sub(/^!/, "", list[count])
                if ((bare(list[count]) in present) == negated) return 0
            }
            return 1
        }
        BEGIN { RS = ""; FS = "\n" }
        {
            entry[NR] = $0; source[NR] = FILENAME
            for (i = 1; i <= NF; i++)
                if ($i ~ /^[ACDPVikp]:/) field[NR, substr($i, 1, 1)] = substr($i, 3)
            if (field[NR, "i"] != "") conditional[++conditionals] = NR
            offer(field[NR, "P"], 2 ^ 32)
            offer(field[NR, "P"] "=" field[NR, "V"], 2 ^ 32)
            for (i = split(field[NR, "p"], list, " "); i; i--) {
                offer(list[i], field[NR, "k"] + 0); offer(bare(list[i]), field[NR, "k"] + 0)
            }
        }
        END {
            count = split(names, list, " ")
            for (i = 1; i <= count; i++) print field[need(list[i]), "P"] >"apk/world"
            # The base system triggers packages such as NAME-openrc, and may have to be upgraded.
            need("alpine-base")
            for (done = 1; done <= queued; done++) {
                id = queue[done]
                count = split(field[id, "D"], list, " ")
                for (i = 1; i <= count; i++)
                    if (list[i] !~ /^!/) need(list[i], ", which " field[id, "P"] " needs")
                if (done == queued)
                    for (i = 1; i <= conditionals; i++) if (is_triggered(conditional[i])) choose(conditional[i])
                print entry[id] "\n" >"apk/APKINDEX"
                print source[id], field[id, "A"], field[id, "P"] "-" field[id, "V"] ".apk", field[id, "C"]
            }
        }' "${@:2}"
}

# download_packages BRANCH KEYS FOLDER
# Makes FOLDER a repository of $PACKAGES and what they need, and lists them in FOLDER/world. BRANCH is
# a URL such as MIRROR/v3.23, and KEYS a folder of the keys that may sign its indexes.
download_packages() {
    local branch=$1 keys=$2 folder=$3 repository url index arch file checksum
    mkdir -p apk "$folder/x86_64"
    for repository in main community; do
        url=$branch/$repository/x86_64/APKINDEX.tar.gz
        repository_get "$url" apk/signed
        is_signed apk/signed "$keys" apk/rest ||
            repository_error "$url has no good signature by one of Alpine's keys." \
                "Set ALPINE_MIRROR to another mirror, and check that this openssl accepts RSA with SHA-1."
        tar -xzOf apk/rest APKINDEX >apk/$repository
    done
    resolve "$PACKAGES" apk/{main,community} >apk/chosen || repository_error "Correct \`packages\`."
    while read -r index arch file checksum; do
        url=$branch/${index#apk/}/$arch/$file
        mkdir -p "$folder/$arch"
        repository_get "$url" "$folder/$arch/$file"
        has_checksum "$folder/$arch/$file" "$checksum" ||
            repository_error "$url does not have the checksum that Alpine signed." \
                "Fetch again, or set ALPINE_MIRROR to another mirror."
    done <apk/chosen
    tar -C apk --owner=0 --group=0 --mtime=@0 -c APKINDEX | gzip -n >"$folder/x86_64/APKINDEX.tar.gz"
    cp apk/world "$folder"
}
