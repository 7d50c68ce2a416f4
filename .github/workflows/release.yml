name: Release

# A tag such as v0.1.0 makes a release. A run by hand does everything else.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Each platform is compiled natively. The cross-compiling images of rb-sys have a glibc newer
  # than 2.28.
  compile:
    strategy: &everywhere
      fail-fast: false
      matrix:
        ruby: ["3.1", "3.2", "3.3", "3.4", "4.0"]
        target:
          - { platform: x86_64-linux-gnu, os: ubuntu-24.04 }
          - { platform: aarch64-linux-gnu, os: ubuntu-24.04-arm }
          - { platform: x86_64-linux-musl, os: ubuntu-24.04 }
          - { platform: aarch64-linux-musl, os: ubuntu-24.04-arm }
          - { platform: arm64-darwin, os: macos-15 }
    runs-on: ${{ matrix.target.os }}
    env: &target
      PLATFORM: ${{ matrix.target.platform }}
      VERSION: ${{ matrix.ruby }}
    steps:
      - uses: actions/checkout@v6
      - &ruby-on-macos
        if: runner.os == 'macOS'
        uses: ruby/setup-ruby@v1
        with:
          ruby-version: ${{ matrix.ruby }}
      - run: |
          inside() { docker run --rm -v "$PWD:/tannin" -w /tannin "$@"; }
          compile=(packaging/compile.sh "$PLATFORM" "$VERSION")
          case $PLATFORM in
          *-gnu) inside "quay.io/pypa/manylinux_2_28_${PLATFORM%%-*}" "${compile[@]}" ;;
          *-musl) inside "ruby:$VERSION-alpine" "${compile[@]}" ;;
          *) "${compile[@]}" ;;
          esac
      - uses: actions/upload-artifact@v6
        with:
          name: compiled-${{ env.PLATFORM }}-${{ env.VERSION }}
          path: pkg
          if-no-files-found: error

  package:
    needs: compile
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: ruby/setup-ruby@v1
        with:
          ruby-version: "3.4"
      - uses: actions/download-artifact@v7
        with:
          path: parts
      # The C library comes from the oldest Ruby's job, whose Alpine is the oldest too.
      - run: |
          rake gem:source
          for oldest in parts/compiled-*-3.1; do
            platform=${oldest#parts/compiled-} && platform=${platform%-3.1}
            mkdir -p "all/$platform/tannin"
            cp -R parts/compiled-"$platform"-*/compiled/tannin/* "all/$platform/tannin"
            rake gem:platform PLATFORM="$platform" COMPILED="all/$platform"
            cp "$oldest"/*.tar.gz pkg
          done
      - uses: actions/upload-artifact@v6
        with:
          name: release
          path: pkg

  # On Linux, in images that have no compiler.
  install:
    needs: package
    strategy: *everywhere
    runs-on: ${{ matrix.target.os }}
    env: *target
    steps:
      - *ruby-on-macos
      - uses: actions/download-artifact@v7
        with:
          name: release
      - run: |
          check="gem install --local tannin-*-$PLATFORM.gem && tannin --version &&
            ruby -rtannin -e 'exit Tannin.ones(2).sum.item == 2 && File.file?(Tannin.library_path)'"
          inside() { docker run --rm -v "$PWD:/release" -w /release "$@"; }
          case $PLATFORM in
          *-gnu) inside "ruby:$VERSION-slim" sh -c "$check" ;;
          *-musl) inside "ruby:$VERSION-alpine" sh -c "apk add libgcc && $check" ;;
          *) sh -c "$check" ;;
          esac

  publish:
    needs: install
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: release
      - name: The tag must be the gem's version
        run: test -f "tannin-${GITHUB_REF_NAME#v}.gem"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.gem ./*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
