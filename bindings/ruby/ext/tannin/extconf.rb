# frozen_string_literal: true

# Writes a Makefile that builds the extension and the C library with cargo. With --enable-wgpu they
# have Metal or Vulkan, as by default on macOS, and with --disable-wgpu they do not.

require "rbconfig"
require "shellwords"
require_relative "prerequisites"

Prerequisites.check

config = RbConfig::CONFIG
target = File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target"))
library = "libtannin.#{config["SOEXT"]}"
# Cargo gives a target that is named a folder of its own.
release = File.join(target, ENV.fetch("CARGO_BUILD_TARGET", ""), "release")
built = ->(name) { File.join(release, name).shellescape }

variables = ["RUBY=#{RbConfig.ruby}"]
# On musl, rustc links statically by default, and so makes no shared library.
if config["host_os"].include?("musl")
  variables << "RUSTFLAGS=#{ENV.fetch("RUSTFLAGS", "")} -C target-feature=-crt-static"
end

# One run for both, so that the core is compiled once.
build = ["env", *variables, Prerequisites::CARGO, "build", "--release", "--locked", "--workspace",
         "--no-default-features", "--manifest-path", File.join(__dir__, "Cargo.toml"),
         "--target-dir", target]
wgpu = ARGV.grep(/\A--(en|dis)able-wgpu\z/).last
if wgpu ? wgpu == "--enable-wgpu" : config["host_os"].include?("darwin")
  build += %w[--features tannin/wgpu]
end
# A program that links the library looks for it by the name that the library records.
rename = %(install_name_tool -id @rpath/#{library} "$(folder)/#{library}")
soname = %(ln -sf #{library} "$(folder)/#{library}.0")

# RubyGems overrides sitearchdir only if the Makefile defines it.
File.write("Makefile", <<~MAKE)
  sitearchdir = #{config["sitearchdir"]}
  folder = $(sitearchdir)/tannin/#{config["MAJOR"]}.#{config["MINOR"]}

  all:
  \t#{build.shelljoin.gsub("$", "$$")}

  install: all
  \tmkdir -p "$(folder)"
  \tinstall #{built["libtannin_ruby.#{config["SOEXT"]}"]} "$(folder)/tannin.#{config["DLEXT"]}"
  \tinstall #{built[library]} "$(folder)/#{library}"
  \t#{config["host_os"].include?("darwin") ? rename : soname}
  \t$(MAKE) clean

  clean:
  \trm -rf target
MAKE
