#!/bin/sh
# Usage: install_packages.sh PACKAGE...
# Installs those of the Debian packages that are missing. Other systems are left to their owner.
set -eu

command -v dpkg-query >/dev/null || exit 0

missing=
for package in "$@"; do
  if ! dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
    grep -qx installed; then
    missing="$missing $package"
  fi
done
[ -n "$missing" ] || exit 0

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

echo "Installing the missing packages:$missing"
if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
  echo "There is no sudo here. As root, run: apt-get install$missing" >&2
  exit 1
fi
# One unreachable source fails the update, though the others may have all that is needed.
as_root apt-get update -qq || echo "The package lists could not all be updated." >&2
# shellcheck disable=SC2086 # One word for each package.
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
