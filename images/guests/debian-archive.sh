# shellcheck shell=bash
# For recipes that take packages from Debian's archive.

# For mmdebstrap. `unpack` trusts `signing_keys` instead.
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# The fingerprints of the archive's signing keys, from debian-archive-keyring. They are those of the
# subkeys that sign, so nothing depends on what a downloaded keyring says about who owns a subkey.
signing_keys=(
    A7236886F3CCCAAD148A27F80E98404D386FA1D9 # Debian 11
    ED541312A33F1128F10B1C6C54404762BBB6E853 # Debian 11, security
    4CB50190207B4758A3F73A796ED0E7B82643E131 # Debian 12
    B0CAB9266E8C3929798B3EEEBDE6D2B9216EC7A8 # Debian 12, security
    B8E5F13176D2A7A75220028078DBA3BC47EF2265 # Debian 13
    89C87ACEA5DD6B8E6A7068808E9F831205B4BA95 # Debian 13, security
)

archive_error() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Prints the first mirror in this machine's apt configuration whose archive has the label $1.
mirror() {
    command -v apt-get >/dev/null || return 0
    # shellcheck disable=SC2016 # apt expands this
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | awk 'NR == 1' || true
}

# Sets `main` and `security` to the mirrors, or to nothing, and exports apt's proxy.
choose_mirrors() {
    main=${DEBIAN_MIRROR:-$(mirror Debian)}
    security=${DEBIAN_SECURITY_MIRROR-$(mirror Debian-Security)}
    command -v apt-config >/dev/null || return 0
    eval "$(apt-config shell http_proxy Acquire::http::Proxy https_proxy Acquire::https::Proxy)"
    export http_proxy https_proxy
}

# bootstrap SUITE TARGET [OPTION]...
# Runs mmdebstrap with this machine's mirrors and proxy, or with its own default mirror on a
# machine that has none of Debian's.
bootstrap() {
    local codename=$1 target=$2 main security sources=()
    shift 2
    if [ ! -r $keyring ]; then
        echo "$keyring is missing: install the package debian-archive-keyring" >&2
        return 1
    fi
    choose_mirrors
    if [ -n "$main" ]; then
        sources+=("deb $main $codename main" "deb $main $codename-updates main")
        [ -z "$security" ] || sources+=("deb $security $codename-security main")
    fi
    # mmdebstrap draws progress bars on a terminal, and logs a thousand lines anywhere else.
    [ -t 2 ] || set -- --quiet "$@"
    mmdebstrap --architectures=amd64 --keyring=$keyring "$@" "$codename" "$target" "${sources[@]}" || {
        echo "mmdebstrap failed. If it found no key for $codename, upgrade debian-archive-keyring." >&2
        return 1
    }
}

# Prints the URL that curl needs for the mirror $1. Debian's cloud images give apt a list of mirrors.
mirror_url() {
    local url=${1%/}
    [[ $url != mirror+file:* ]] || url=$(awk '/^[a-z]/ { print $1; exit }' "${url#*:}")
    echo "${url%/}"
}

# archive_get URL FILE
archive_get() {
    curl --silent --show-error --fail --location --globoff --retry 2 --connect-timeout 20 \
        --speed-time 60 --max-filesize 2000000000 --url "$1" --output "$2" ||
        archive_error "Cannot download $1" "Check the network, or set DEBIAN_MIRROR to another mirror."
}

# has_sha256 FILE HASH
has_sha256() { [ -e "$1" ] && [ "$(sha256sum <"$1")" = "$2  -" ]; }

# archive_get_checked URL FILE HASH
archive_get_checked() {
    archive_get "$1" "$2"
    has_sha256 "$2" "$3" || archive_error "$1 does not have the SHA-256 that Debian signed." \
        "The mirror may be in the middle of an update: fetch again, or set DEBIAN_MIRROR to another."
}

# newest PACKAGE FIELD INDEX...: prints a field of the package's newest version in the indexes. The
# field Index is the name of the one that has it.
newest() {
    awk -v package="$1" -v wanted="$2" '
        # The order of deb-version(7): a tilde, the end, letters, and then the rest.
        function rank(c) { return c == "~" ? -1 : c ~ /^[0-9]?$/ ? 0 : index(letters "+-.:", c) }
        function compare(a, b,    x, y) {
            while (a b != "") {
                while (a ~ /^[^0-9]/ || b ~ /^[^0-9]/) {
                    x = rank(substr(a, 1, 1)); y = rank(substr(b, 1, 1))
                    if (x != y) return x - y
                    a = substr(a, 2); b = substr(b, 2)
                }
                x = match(a, /^[0-9]+/) ? RLENGTH : 0; y = match(b, /^[0-9]+/) ? RLENGTH : 0
                if (substr(a, 1, x) + 0 != substr(b, 1, y) + 0) return substr(a, 1, x) - substr(b, 1, y)
                a = substr(a, x + 1); b = substr(b, y + 1)
            }
            return 0
        }
        function parse(version, part) {
            part[1] = part[3] = ""
            if (match(version, /^[0-9]+:/)) {
                part[1] = substr(version, 1, RLENGTH - 1); version = substr(version, RLENGTH + 1)
            }
            if (match(version, /-[^-]*$/)) {
                part[3] = substr(version, RSTART + 1); version = substr(version, 1, RSTART - 1)
            }
            part[2] = version
        }
        function is_newer(a, b,    p, q, i, order) {
            parse(a, p); parse(b, q)
            for (i = 1; i <= 3 && !order; i++) order = compare(p[i], q[i])
            return order > 0
        }
        function field(name,    i) {
            for (i = 1; i <= NF; i++) if (index($i, name ": ") == 1) return substr($i, length(name) + 3)
        }
        BEGIN { RS = ""; FS = "\n"; letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" }
        $1 == "Package: " package && (best == "" || is_newer(field("Version"), best)) {
            best = field("Version"); value = wanted == "Index" ? FILENAME : field(wanted)
        }
        END { print value }' "${@:3}"
}

# get_keyring MIRROR SUITE FOLDER
# Nothing here can be verified yet, so one file is piped out of the package and none is extracted.
# Only `signing_keys` make a key of it trusted.
get_keyring() {
    local path
    archive_get "$1/dists/$2/main/binary-amd64/Packages.xz" "$3/$2.xz"
    path=$(xz -dc "$3/$2.xz" | newest debian-archive-keyring Filename -) || path=
    [ -n "$path" ] ||
        archive_error "$1 has a damaged index of $2, or is no mirror of Debian. Set DEBIAN_MIRROR to one."
    archive_get "$1/$path" "$3/keyring.deb"
    ar p "$3/keyring.deb" data.tar.xz | xz -dc |
        tar -xOf - --wildcards './usr/share/keyrings/debian-archive-keyring.*' >"$3/keyring.gpg" ||
        archive_error "$1/$path is damaged. Fetch again, or set DEBIAN_MIRROR to another mirror."
}

# get_index MIRROR POCKET FOLDER: leaves the pocket's verified list of packages in FOLDER/POCKET.list.
get_index() {
    local url=$1/dists/$2 pocket=$2 file=$3/$2 status expiry hash
    archive_get "$url/InRelease" "$file.signed"
    # gpgv also fails for a further signature whose key it lacks, so its status lines decide.
    status=$(gpgv --homedir "$3" --keyring "$3/keyring.gpg" --status-fd 1 --output "$file.release" \
        "$file.signed" 2>/dev/null) || true
    awk -v keys=" ${signing_keys[*]} " '
        $2 == "PLAINTEXT" { texts++ }
        $2 == "BADSIG" || $2 == "ERROR" { bad = 1 }
        $2 == "VALIDSIG" && index(keys, " " $3 " ") { good = 1 }
        END { exit !(good && !bad && texts == 1) }' <<<"$status" ||
        archive_error "$url/InRelease has no good signature by one of Debian's archive keys." \
            "Set DEBIAN_MIRROR to another mirror. The keys are listed in debian-archive.sh."

    awk -v pocket="$pocket" '/^(Codename|Suite): / && $2 == pocket { found = 1 } END { exit !found }' \
        "$file.release" ||
        archive_error "$url/InRelease is for another suite than $pocket. Set DEBIAN_MIRROR to another mirror."
    expiry=$(awk 'sub(/^Valid-Until: /, "")' "$file.release")
    [ -z "$expiry" ] || [ "$(date --date="$expiry" +%s)" -gt "$(date +%s)" ] ||
        archive_error "$url/InRelease expired on $expiry." \
            "Check this machine's clock, or set DEBIAN_MIRROR to a mirror that is up to date."

    hash=$(awk '/^[^ ]/ { list = $1 } list == "SHA256:" && $3 == "main/binary-amd64/Packages.xz" { print $1 }' \
        "$file.release")
    url+=/main/binary-amd64
    # An index that is named by its hash cannot be replaced by an update, but not every mirror has one.
    has_sha256 "$file.xz" "$hash" ||
        (archive_get_checked "$url/by-hash/SHA256/$hash" "$file.xz" "$hash") 2>/dev/null ||
        archive_get_checked "$url/Packages.xz" "$file.xz" "$hash"
    xz -dc "$file.xz" >"$file.list"
    echo "$1" >"$file.list.mirror"
}

# Gets the indexes of the suite $1, its updates and its security pocket, unless it has already.
# Sets `indexes` to their names.
get_indexes() {
    local folder=$PWD/debian-indexes/$1 main security
    choose_mirrors
    if [ ! -e "$folder/complete" ]; then
        [ -n "$main" ] || archive_error "No mirror of Debian is known on this machine." \
            "Choose one from https://www.debian.org/mirror/list, and fetch again after:" \
            "    export DEBIAN_MIRROR=https://HOST/debian" \
            "    export DEBIAN_SECURITY_MIRROR=https://HOST/debian-security    # if it has that"
        main=$(mirror_url "$main")
        mkdir -p "$folder"
        get_keyring "$main" "$1" "$folder"
        get_index "$main" "$1" "$folder"
        get_index "$main" "$1-updates" "$folder"
        if [ -n "$security" ]; then
            get_index "$(mirror_url "$security")" "$1-security" "$folder"
        else
            echo "Warning: without DEBIAN_SECURITY_MIRROR, the latest security updates are left out" >&2
        fi
        : >"$folder/complete"
    fi
    indexes=("$folder"/*.list)
}

# unpack SUITE FOLDER PACKAGE...
# Unpacks packages without their dependencies and runs none of their scripts, which takes no
# privilege and no apt. A PACKAGE may be an apt pattern, which does take mmdebstrap.
unpack() {
    local codename=$1 folder=$2 indexes package index deb=$PWD/debian-indexes/package.deb
    shift 2
    if [[ $* == *[^a-z0-9+.\ -]* ]]; then
        unpack_patterns "$codename" "$folder" "$@"
        return
    fi
    get_indexes "$codename"
    mkdir -p "$folder"
    # shellcheck disable=SC2048 # an argument may hold several names
    for package in $*; do
        index=$(newest "$package" Index "${indexes[@]}")
        [ -n "$index" ] || archive_error "Debian $codename has no package named $package."
        archive_get_checked "$(<"$index.mirror")/$(newest "$package" Filename "$index")" "$deb" \
            "$(newest "$package" SHA256 "$index")"
        (cd "${deb%/*}" && rm -f data.tar* && ar x "$deb")
        tar -xpf "${deb%/*}"/data.tar* --no-same-owner -C "$folder"
    done
}

unpack_patterns() {
    local codename=$1 folder=$2
    shift 2
    # shellcheck disable=SC2016 # the hook's shell expands these
    PACKAGES=$* bootstrap "$codename" "$folder" --variant=extract --mode=chrootless \
        --skip=check/chrootless --extract-hook='
        set -ef; cd "$1"
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -o APT::Sandbox::User=root download $PACKAGES
        set +f; for package in *.deb; do dpkg-deb --extract "$package" .; done'
}

# unpack_kernel SUITE FOLDER: unpacks the newest cloud kernel.
unpack_kernel() {
    local indexes depends
    get_indexes "$1"
    depends=$(newest linux-image-cloud-amd64 Depends "${indexes[@]}")
    [[ $depends =~ linux-image-[^\ ,]+ ]] || archive_error "Debian $1 has no cloud kernel."
    unpack "$1" "$2" "${BASH_REMATCH[0]}"
}

# module_files FOLDER MODULE...
# Prints the files of the modules and of those they depend on, in the order to load them in, and
# leaves out what is built in. FOLDER is a kernel's lib/modules/RELEASE.
module_files() {
    local base=${1%/lib/modules/*} release=${1##*/}
    [ -e "$1/modules.dep.bin" ] || depmod --basedir "$base" "$release" || return
    modprobe --config /dev/null --dirname "$base" --set-version "$release" --show-depends --all "${@:2}" |
        awk 'sub(/^insmod /, "") && sub(/ *$/, "") && !seen[$0]++'
}

# Prints the folder $1 as a newc archive that root owns, with no times.
pack_cpio() (
    cd "$1" || return
    shopt -s dotglob globstar
    touch --no-dereference --date=@0 -- . **
    printf '%s\n' . ** | cpio --quiet --create --format=newc --owner=0:0 --reproducible
)
