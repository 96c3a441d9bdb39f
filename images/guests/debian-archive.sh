# shellcheck shell=bash
# For recipes that take packages from Debian's archive.

keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints the first mirror in this machine's apt configuration whose archive has the label $1.
mirror() {
    # shellcheck disable=SC2016 # apt expands this
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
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
    main=$(mirror Debian) security=$(mirror Debian-Security)
    if [ -n "$main" ]; then
        sources+=("deb $main $codename main" "deb $main $codename-updates main")
        [ -z "$security" ] || sources+=("deb $security $codename-security main")
    fi
    eval "$(apt-config shell http_proxy Acquire::http::Proxy https_proxy Acquire::https::Proxy)"
    export http_proxy https_proxy
    # mmdebstrap draws progress bars on a terminal, and logs a thousand lines anywhere else.
    [ -t 2 ] || set -- --quiet "$@"
    mmdebstrap --architectures=amd64 --keyring=$keyring "$@" "$codename" "$target" "${sources[@]}" || {
        echo "mmdebstrap failed. If it found no key for $codename, upgrade debian-archive-keyring." >&2
        return 1
    }
}

# unpack SUITE FOLDER PACKAGE...
# Unpacks packages without their dependencies and runs none of their scripts, which takes no
# privilege. A PACKAGE may be an apt pattern.
unpack() {
    local codename=$1 folder=$2
    shift 2
    # shellcheck disable=SC2016 # the hook's shell expands these
    PACKAGES=$* bootstrap "$codename" "$folder" --variant=extract --mode=chrootless \
        --skip=check/chrootless --extract-hook='
        set -ef; cd "$1"
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -o APT::Sandbox::User=root download $PACKAGES
        set +f; for package in *.deb; do dpkg-deb --extract "$package" .; done'
}
