#!/bin/sh
# Builds the stand-in CUDA driver into OUT_DIR, for LD_LIBRARY_PATH. Needs Linux and GCC.
set -eu
case "$#:${2-}" in
1: | 2:--test) ;;
*) echo "usage: build.sh OUT_DIR [--test]" >&2; exit 2 ;;
esac
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
cxx=${STANDIN_CXX:-g++}
flags="-std=c++17 -Wall -Wextra -pthread ${STANDIN_CXXFLAGS-}"
library="controls devices memory copies streams graphs fibers blocks accesses launches rewrite
  compiler nvrtc modules cublas"

exec 9> build.lock
flock 9
# By content, since one OUT_DIR may serve several checkouts.
stamp="$cxx $flags $(cd "$here" && cat build.sh ./*.h ./*.cpp prelude/* self_test/* | cksum)"
stale() { ! [ -f "$1" ] || [ "$(cat "$1.stamp" 2> /dev/null)" != "$stamp" ]; }

if stale libstandin.so; then
  (cd "$here/prelude" && cat interface.h half.h language.h threads.h math.h launcher.h) > prelude.h
  # One unit parses the standard headers once. With no soname, only a link can name the library.
  # shellcheck disable=SC2086
  printf '#include "%s.cpp"\n' $library |
    $cxx $flags -O2 -shared -fPIC -fvisibility=hidden -ffp-contract=off -I"$here" \
      -DSTANDIN_CXX="\"$cxx\"" -x c++ - -o libstandin.new -Wl,-z,nodelete,-z,defs -ldl
  mv libstandin.new libstandin.so
  echo "$stamp" > libstandin.so.stamp
fi
for name in libcuda.so libcuda.so.1 libnvrtc.so.13 libcublas.so.13; do
  [ -L $name ] || ln -s libstandin.so $name
done

[ $# = 2 ] || exit 0
if stale self_test; then
  # shellcheck disable=SC2086
  $cxx $flags -Wa,-I"$here" "$here/self_test.cpp" -o self_test -L. -lcuda
  echo "$stamp" > self_test.stamp
fi
exec 9>&-
LD_LIBRARY_PATH=$PWD exec ./self_test
