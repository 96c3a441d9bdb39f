# shellcheck shell=bash
# Shared by the scripts beside it, which it moves to the checkout's root.

script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# Debian keeps mke2fs and its like out of an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin
bare_target=x86_64-unknown-none

say() { printf '==> %s\n' "$*" >&2; }
die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}
have() { command -v "$1" >/dev/null; }

# Prints the calling script's opening comment, and exits with $1.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$script"
    exit "$1"
}

# has_bare_target SYSROOT
has_bare_target() { compgen -G "$1/lib/rustlib/$bare_target/lib/libcore-*.rlib" >/dev/null; }

rustc_field() { rustc -vV | sed -n "s/^$1: //p"; }

# Where builds look for the bare-metal target when the toolchain lacks it.
cached_sysroot() {
    local cache=${HARDTACK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hardtack}
    printf '%s/sysroot/%s-%.9s\n' "$cache" "$(rustc_field release)" "$(rustc_field commit-hash)"
}
