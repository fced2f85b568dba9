#!/bin/sh
# Installs the apt packages that some jobs need and that are missing.
#
# Usage: tools/install_packages.sh JOB...     where JOB is build, download, test, sanitize, lint, quick-lint, bench or ci
set -eu
exec >&2

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "kerf: there is no apt here, so nothing is installed; $0 lists the Debian packages that kerf needs"
    exit 0
fi

missing=""

# program COMMAND [PACKAGE]: a copy from anywhere will do.
program() {
    command -v "$1" >/dev/null || missing="$missing ${2:-$1}"
}

# package NAME [ALTERNATIVE...]
package() {
    dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>/dev/null | grep -qx installed ||
        missing="$missing $1"
}

for job; do
    case $job in
        build)
            program "${CXX:-c++}" g++
            program cmake
            program ninja ninja-build
            program ccache
            for name in libfmt-dev rapidjson-dev libpcre2-dev libutf8proc-dev libcli11-dev libboost-dev; do package $name; done
            for name in libstb-dev libwebp-dev; do package $name; done
            python3 -m pip --version >/dev/null 2>&1 || package python3-pip  # fetches XGrammar's source
            package libssl-dev  # for its static libcrypto
            # The static libedit needs the static libtinfo, libbsd and libmd.
            for name in libedit-dev libncurses-dev libbsd-dev libmd-dev; do package $name; done
            for name in libcmark-gfm-dev libcmark-gfm-extensions-dev; do package $name; done
            # The chat page's scripts. None of them brings Node.
            for name in libjs-marked node-dompurify libjs-highlight.js libjs-katex; do package $name; done
            # Each of these brings its libcurl, and would replace the other.
            package libcurl4-openssl-dev libcurl4-gnutls-dev
            ;;
        download)
            package ca-certificates
            ;;
        test)
            package libgtest-dev
            program pkg-config
            ;;
        sanitize)
            program clang++ clang
            program llvm-symbolizer llvm
            package libclang-rt-dev
            ;;
        lint)
            program clang-format
            program clang-tidy
            python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
            package ca-certificates
            ;;
        quick-lint)
            program clang-tidy-22
            ;;
        bench)
            python3 -c 'import numpy, matplotlib' 2>/dev/null || { package python3-numpy; package python3-matplotlib; }
            ;;
        ci)
            program make
            program curl
            program aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
            program qemu-aarch64 qemu-user
            package googletest
            ;;
        *)
            echo "$0: there is no job '$job'"
            exit 2
            ;;
    esac
done
[ -n "$missing" ] || exit 0

install="apt-get install -y --no-install-recommends$missing"
give_up() {
    echo "kerf: $1. Run this as root, and try again:"
    echo "    apt-get update && $install"
    exit 1
}

as_root=""
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || give_up "packages are missing, and there is no sudo to install them"
    as_root=sudo
fi
echo "kerf: installing the packages that are missing${as_root:+, with sudo}:$missing"
# One unreachable source fails the update, though the others may well have these packages.
$as_root sh -c "apt-get update -q; DEBIAN_FRONTEND=noninteractive $install" ||
    give_up "the packages could not be installed"
