#!/bin/sh
# Usage: install-packages.sh LIST...
# Installs the Debian packages in these lists that are missing. Without apt, names them instead.
set -eu
wanted=$(sed 's/#.*//' "$@" | xargs -n 1 | sort -u | xargs)

if ! command -v apt-get >/dev/null; then
  echo "If the next step fails, install your system's equivalents of: $wanted" >&2
  exit 0
fi

set --
for package in $wanted; do
  dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
    set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

echo "Installing $*" >&2
if [ "$(id -u)" = 0 ]; then
  as_root='env'
elif command -v sudo >/dev/null; then
  as_root='sudo'
else
  echo "There is no sudo here. As root, run: apt-get install $*" >&2
  exit 1
fi
# The tests start servers of their own, so no package may start one as a service.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap '$as_root rm -f $policy' EXIT
  printf '#!/bin/sh\nexit 101\n' | $as_root install -m 755 /dev/stdin $policy
fi
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
