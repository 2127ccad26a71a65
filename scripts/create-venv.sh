#!/bin/sh
# Creates an environment with the given Python, in the given folder.
set -eu

if ! "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Python 3.11 or newer is needed. Name one, as in: make demo PYTHON=python3.12" >&2
    exit 1
fi
# Debian and Ubuntu ship Python without the part that puts pip into an environment.
if ! "$1" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
    package=$("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    echo "This Python cannot create environments. Installing $package with apt-get."
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$package"
fi
"$1" -m venv "$2"
