#!/bin/sh
# Fails unless the shared libraries load on a given glibc: check_glibc.sh VERSION LIBRARY...
set -eu

newest=$1 status=0
shift
for library; do
  dump=$("${OBJDUMP:-objdump}" -p -T "$library")
  echo "$dump" | awk -v library="$library" -v newest="$newest" '
    function minor(version) { split(version, parts, "."); return parts[2] + 0 }
    function refuse(why) { print library " " why; refused = 1 }
    $1 == "RPATH" || $1 == "RUNPATH" { refuse("looks for libraries in " $2) }
    $1 == "NEEDED" && $2 !~ /^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s))\.so/ { refuse("needs " $2) }
    !/\*UND\*/ { next }
    /GLIBC_/ && minor($(NF - 1)) > minor(newest) { refuse("needs " $NF " " $(NF - 1)) }
    # A function that the linker did not find in glibc is left with no version.
    !/GLIBC_|GCC_/ && $2 != "w" && $NF !~ /^(rb|ruby)_/ { refuse("needs " $NF " from nowhere") }
    END { exit refused }
  ' >&2 || status=1
done
exit $status
