# shellcheck shell=bash
# Debian packages are installed when run as root; anybody else is told the command.

fail() {
    echo "error: $*" >&2
    exit 1
}

# need_packages COMMAND_OR_GLOB:PACKAGE...
need_packages() {
    local wanted missing=()
    for wanted; do
        command -v "${wanted%:*}" >/dev/null || compgen -G "${wanted%:*}" >/dev/null || missing+=("${wanted##*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        fail "packages are missing; on Debian or Ubuntu: sudo apt-get install ${missing[*]}"
    fi
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}
