#!/usr/bin/env bash
# Installs the built C library: install.sh BUILD_DIR PREFIX [DESTDIR]
set -euo pipefail

built=$1 prefix=$2
here=$(cd "$(dirname "$0")" && pwd)
case $prefix in
/*) ;;
\~/*) prefix=$HOME/${prefix#\~/} ;;
*) prefix=$PWD/$prefix ;;
esac
root=${3:-}$prefix
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/../Cargo.toml")
plain=libtannin.so shared=libtannin.so.0
[ "$(uname)" != Darwin ] || plain=libtannin.dylib shared=libtannin.0.dylib
# What the static library needs for Metal.
frameworks=
[ "$(uname)" != Darwin ] ||
  frameworks=$(printf ' -framework %s' Metal Foundation QuartzCore CoreGraphics CoreFoundation)

# fill TEMPLATE FOLDER
fill() {
  local text
  text=$(<"$here/$1.in")
  text=${text//@PREFIX@/"${prefix// /\\ }"}
  text=${text//@VERSION@/$version}
  text=${text//@FRAMEWORKS@/$frameworks}
  printf '%s\n' "${text//@SHARED@/$shared}" >"$2/$1"
}

mkdir -p "$root"/{include,lib/pkgconfig,lib/cmake/Tannin}
install -m 644 "$here/../include/tannin.h" "$root/include"
# A library that was built without the feature `toy` has none of that header's calls.
if grep -q tnn_reset_for_rebuild "$built/$plain"; then
  install -m 644 "$here/../include/tannin_toy.h" "$root/include"
fi
install -m 644 "$built/libtannin.a" "$root/lib"
install -m 755 "$built/$plain" "$root/lib/$shared"
ln -sf "$shared" "$root/lib/$plain"
[ "$(uname)" != Darwin ] || install_name_tool -id "$prefix/lib/$shared" "$root/lib/$shared"
fill tannin.pc "$root/lib/pkgconfig"
fill TanninConfig.cmake "$root/lib/cmake/Tannin"
fill TanninConfigVersion.cmake "$root/lib/cmake/Tannin"
echo "Installed Tannin $version in $root"
