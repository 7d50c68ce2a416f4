# frozen_string_literal: true

# Writes a Makefile that builds the extension with cargo.

require "rbconfig"
require "shellwords"

cargo = ENV.fetch("CARGO", "cargo")
unless system(cargo, "--version", out: File::NULL)
  abort "tannin is built with Rust, and `cargo` was not found. Install it from https://rustup.rs"
end

macos = RbConfig::CONFIG["host_os"].include?("darwin")
target = File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target"))
built = File.join(target, "release", "libtannin_ruby.#{macos ? "dylib" : "so"}")
extension = "tannin.#{RbConfig::CONFIG["DLEXT"]}"

build = ["env", "RUBY=#{RbConfig.ruby}", cargo, "rustc", "--release", "--locked", "--lib",
         "--manifest-path", File.join(__dir__, "Cargo.toml"), "--target-dir", target]
# Ruby's own symbols are found when the extension is loaded.
build.push("--", "-C", "link-arg=-Wl,-undefined,dynamic_lookup") if macos

# RubyGems overrides sitearchdir only if the Makefile defines it.
File.write("Makefile", <<~MAKE)
  sitearchdir = #{RbConfig::CONFIG["sitearchdir"]}

  all:
  \t#{build.shelljoin}

  install: all
  \tmkdir -p "$(sitearchdir)/tannin"
  \tinstall #{built.shellescape} "$(sitearchdir)/tannin/#{extension}"
  \t$(MAKE) clean

  clean:
  \trm -rf target
MAKE
