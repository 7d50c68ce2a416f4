#!/usr/bin/env bash
# Makes sure that this machine has what a make target needs: setup.sh GROUP...
# On Debian and its kin it installs what is missing. Elsewhere, or without the rights, it prints
# the one command to run and fails.
set -euo pipefail

debian=() homebrew=()

# need DEBIAN_PACKAGE HOMEBREW_PACKAGE CHECK...
need() {
  "${@:3}" >/dev/null 2>&1 || { debian+=("$1") && homebrew+=("$2"); }
}

has() { command -v "$1"; }

# shellcheck disable=SC2329 # `need` calls it.
has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
    compgen -G '/usr/lib/llvm*/lib/libclang.so' || compgen -G '/usr/lib*/libclang.so'
}

has cargo >/dev/null || {
  echo "Tannin is built with Rust, and cargo was not found. Install it from https://rustup.rs" >&2
  exit 1
}
need make make has make
need build-essential gcc has "${CC:-cc}"

for group in "$@"; do
  case $group in
  rust) ;;
  ruby)
    need ruby ruby ruby -e 'exit RUBY_VERSION >= "3.1"'
    need ruby-dev ruby ruby -e 'exit File.exist?("#{RbConfig::CONFIG["rubyhdrdir"]}/ruby.h")'
    need libclang-dev llvm has_libclang
    ;;
  c)
    need g++ gcc has "${CXX:-c++}"
    need pkg-config pkgconf has pkg-config
    need cmake cmake has cmake
    ;;
  mpi)
    need openmpi-bin open-mpi has mpirun
    need libopenmpi-dev open-mpi pkg-config --exists ompi-c
    ;;
  test)
    need graphviz graphviz has dot
    ;;
  vulkan)
    # macOS has Metal.
    if [ "$(uname)" != Darwin ]; then
      need mesa-vulkan-drivers - compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json'
      need vulkan-validationlayers - compgen -G '/usr/share/vulkan/explicit_layer.d/*validation.json'
    fi
    need curl curl has curl
    ;;
  server)
    # Homebrew has no Puma. Its test is skipped until `gem install puma`.
    if has apt-get >/dev/null; then need puma - has puma && need ruby-rack - ruby -rrack -e 0; fi
    ;;
  lint)
    need rubocop rubocop has rubocop
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
    ;;
  cross)
    need qemu-user - has qemu-aarch64
    need gcc-aarch64-linux-gnu - has aarch64-linux-gnu-gcc
    need libc6-dev-arm64-cross - test -e /usr/aarch64-linux-gnu/lib/crt1.o
    ;;
  gems)
    need qemu-user - has qemu-aarch64
    need mmdebstrap - has mmdebstrap
    need debian-archive-keyring - test -e /usr/share/keyrings/debian-archive-keyring.gpg
    ;;
  python)
    need python3-venv python python3 -c 'import ensurepip'
    ;;
  *) echo "setup.sh: there is no group named $group" >&2 && exit 2 ;;
  esac
done
[ ${#debian[@]} -gt 0 ] || exit 0

if has apt-get >/dev/null; then
  install="apt-get update && apt-get install -y --no-install-recommends ${debian[*]}"
  echo "Missing: ${debian[*]}"
  if [ "$(id -u)" = 0 ]; then
    DEBIAN_FRONTEND=noninteractive exec sh -c "$install"
  elif sudo -n true 2>/dev/null; then
    exec sudo -n env DEBIAN_FRONTEND=noninteractive sh -c "$install"
  fi
  advice="sudo sh -c '$install'"
elif [ "$(uname)" = Darwin ]; then
  advice="brew install ${homebrew[*]}"
else
  advice="(your package manager) install ${debian[*]}   # these are Debian's names"
fi
printf 'Run this, then try again:\n\n    %s\n\n' "$advice" >&2
exit 1
