#!/bin/sh
# Installs Redis or Valkey with the system's package manager, unless one of them is on PATH.
set -eu

has() { command -v "$1" >/dev/null; }
if has redis-server || has valkey-server; then exit 0; fi

sudo=$([ "$(id -u)" = 0 ] || echo "sudo ")
if has apt-get; then
    install="${sudo}apt-get update -qq && ${sudo}env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server"
elif has dnf; then install="${sudo}dnf install -y valkey || ${sudo}dnf install -y redis"
elif has pacman; then install="${sudo}pacman -S --noconfirm valkey"
elif has apk; then install="${sudo}apk add redis"
elif has brew; then install="brew install redis"
else
    echo "Install Redis or Valkey so that redis-server or valkey-server is on PATH, then try again." >&2
    exit 1
fi

echo "Neither redis-server nor valkey-server is on PATH. Installing it with: $install"
sh -c "$install"
