name: Release

# A tag such as v0.1.0 makes a release. A run by hand does everything else.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The images of rb-sys have a glibc newer than 2.28, so these two link against conda-forge's.
  glibc:
    strategy:
      fail-fast: false
      matrix:
        arch: [x86_64, aarch64]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: make gems ARCHS=${{ matrix.arch }}
      - uses: actions/upload-artifact@v6
        with:
          name: release-${{ matrix.arch }}-linux-gnu
          path: pkg
          if-no-files-found: error

  # The others are compiled natively, once for each Ruby.
  compile:
    strategy:
      fail-fast: false
      matrix:
        ruby: &rubies ["3.1", "3.2", "3.3", "3.4", "4.0"]
        target:
          - &x86_64-musl { platform: x86_64-linux-musl, os: ubuntu-24.04 }
          - &aarch64-musl { platform: aarch64-linux-musl, os: ubuntu-24.04-arm }
          - &darwin { platform: arm64-darwin, os: macos-15 }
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
          compile=(packaging/compile.sh "$PLATFORM")
          case $PLATFORM in
          *-musl) docker run --rm -v "$PWD:/tannin" -w /tannin "ruby:$VERSION-alpine" "${compile[@]}" ;;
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
          pattern: compiled-*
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
          name: release-others
          path: pkg
          if-no-files-found: error

  # On Linux, in images that have no compiler.
  install:
    needs: [glibc, package]
    strategy:
      fail-fast: false
      matrix:
        ruby: *rubies
        target:
          - { platform: x86_64-linux-gnu, os: ubuntu-24.04 }
          - { platform: aarch64-linux-gnu, os: ubuntu-24.04-arm }
          - *x86_64-musl
          - *aarch64-musl
          - *darwin
    runs-on: ${{ matrix.target.os }}
    env: *target
    steps:
      - *ruby-on-macos
      - &release
        uses: actions/download-artifact@v7
        with:
          pattern: release-*
          merge-multiple: true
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
      - *release
      - name: The tag must be the gem's version
        run: test -f "tannin-${GITHUB_REF_NAME#v}.gem"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.gem ./*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
