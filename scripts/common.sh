# shellcheck shell=bash
# What the scripts share: packages, builds and the Python environment. Sourcing this file turns on
# strict mode and moves to the top of the repository.

set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The libraries that traind links, as Debian and Ubuntu name them.
libraries=(libbrotli-dev libcurl4-gnutls-dev libexpat1-dev libgif-dev libgnutls28-dev libjansson-dev
    libjpeg-dev liblz4-dev libmicrohttpd-dev libopenblas-pthread-dev libpcre2-dev libpng-dev
    libsnappy-dev libsqlite3-dev libsystemd-dev libutf8proc-dev libuv1-dev libwebp-dev libxxhash-dev
    libzip-dev libzstd-dev zlib1g-dev)

heading() {
    printf '\n== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

# usage STATUS: prints the comment at the top of the running script, and exits.
usage() {
    sed -n '2,/^$/s/^# \?//p' "$script"
    exit "$1"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo here; run this as root, then try again: $*"
    fi
}

# install_packages NAME...: installs the missing ones. If there are none it needs no privileges.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. Needed, by Debian's names: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        if [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) != *[ih]i* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    heading "Installing ${missing[*]}"
    as_root sh -c "apt-get -qq update && DEBIAN_FRONTEND=noninteractive \
apt-get -qq install --no-install-recommends ${missing[*]}"
}

# install_build_packages [NAME...]: what a build needs, and these too.
install_build_packages() {
    install_packages gcc libc6-dev cmake ninja-build pkgconf libjs-chart.js "${libraries[@]}" "$@"
}

# private_apt FOLDER APT_GET_ARGUMENT...: apt-get with lists of its own under FOLDER/apt, and the
# belief that nothing is installed. It needs no privileges, and leaves the machine as it is.
private_apt() {
    local state=$1/apt
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o "Dir::State=$state" \
        -o "Dir::Cache=$state" -o "Dir::State::status=$state/status" "${@:2}"
}

# configure FOLDER [CMAKE_OPTION...]. A folder that is configured already keeps its generator.
configure() {
    CMAKE_GENERATOR=Ninja cmake -S . -B "$@" --log-level=WARNING >/dev/null
}

# build FOLDER [CMAKE_OPTION...]
build() {
    heading "Building in $1"
    configure "$@"
    cmake --build "$1" --parallel "$(nproc)"
}

# Brings .venv in line with tests/requirements.txt. It needs the package python3-venv.
install_python_tools() {
    cmp -s tests/requirements.txt .venv/requirements.txt && return
    heading "Installing the Python tools in .venv"
    PATH=/usr/bin:$PATH python3 -m venv --clear .venv
    .venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
    cp tests/requirements.txt .venv/requirements.txt
}
