#!/bin/sh
# Packs the built C library, to be unpacked in /usr/local: tarball.sh BUILD_DIR PLATFORM
set -eu

here=$(dirname "$0") root=$(mktemp -d) pkg=${PKG:-pkg}
tarball=$pkg/libtannin-$2.tar.gz
trap 'rm -rf "$root"' EXIT
"$here/install.sh" "$1" /usr/local "$root" >/dev/null
mkdir -p "$pkg" "$root/usr/local/share/doc/tannin"
cp "$here/../LICENSE" "$root/usr/local/share/doc/tannin"

# Unpacked by root, it must not give /usr/local/lib to the user who packed it.
case $(tar --version) in
*GNU*) set -- --owner=0 --group=0 ;;
bsdtar*) set -- --uid 0 --gid 0 ;;
*) set -- ;; # BusyBox has no such option, and its container runs as root.
esac
tar -czf "$tarball" --numeric-owner "$@" -C "$root/usr/local" include lib share
