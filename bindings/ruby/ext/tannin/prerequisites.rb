# frozen_string_literal: true

require "rbconfig"
require "shellwords"

# What building the gem needs, and the one command that installs whatever this machine lacks.
module Prerequisites
  CONFIG = RbConfig::CONFIG
  CARGO = ENV.fetch("CARGO", "cargo")
  RUST = File.read("#{__dir__}/../../../../Cargo.toml", mode: "rb")[/^rust-version = "(.+)"/, 1]
  RUSTUP = "curl -sSf https://sh.rustup.rs | sh -s -- -y && . ~/.cargo/env"
  # The packages of Debian and of Alpine.
  PACKAGES = { "make" => %w[make make], "a C compiler" => %w[build-essential build-base],
               "libclang" => %w[libclang-dev clang-dev], "Ruby's headers" => %w[ruby-dev ruby-dev],
               "curl" => %w[curl curl] }.freeze
  # Where bindgen looks, besides the folders that the environment and the tools name.
  LIBRARY_FOLDERS = %w[/usr/{,local/}lib*{,/*,/*/*} /{usr/local,opt/homebrew}/opt/llvm*/lib
                       /usr/local/llvm*/lib*].freeze

  class << self
    def check
      rust = rust_problem
      missing = { "make" => make?, "a C compiler" => compiler?, "libclang" => libclang?,
                  "Ruby's headers" => File.exist?("#{CONFIG["rubyhdrdir"]}/ruby.h") }
                .reject { |_, found| found }.keys
      return unless rust || missing.any?

      abort <<~TEXT
        Building tannin needs #{[*rust, *missing].join(", ")}. Run this, then try again:

            #{command(missing, rust)}

      TEXT
    end

    private

    # @return [String, nil] nil if it is absent or fails
    def output(*command)
      text = IO.popen(command, "rb", err: File::NULL, &:read)
      text.strip if Process.last_status.success?
    rescue SystemCallError
      nil
    end

    def program?(name)
      folders = ENV.fetch("PATH", "").split(File::PATH_SEPARATOR)
      paths = name.include?("/") ? [name] : folders.map { File.join(_1, name) }
      paths.any? { File.file?(_1) && File.executable?(_1) }
    end

    def words(*variables, default)
      ENV.values_at(*variables).compact.map(&:shellsplit).find(&:any?) || [default]
    end

    # Cargo has the version of its Rust.
    def rust_problem
      version = output(CARGO, "--version").to_s[/\d+\.\d+(\.\d+)?/]
      return if version && Gem::Version.new(version) >= Gem::Version.new(RUST)

      "Rust #{RUST} or later#{" (this is #{version})" if version}"
    end

    def make? = program?(words("MAKE", "make", "make").first)

    # On macOS, cc exists before there is a compiler behind it.
    def compiler? = output(*words("CC", "cc"), "--version")

    def libclang?
      chosen = ENV.fetch("LIBCLANG_PATH", nil)
      return true if chosen && File.file?(chosen)

      (chosen ? [chosen] : library_folders).any? do |folder|
        Dir.glob("libclang{,-[0-9]*}.{so,so.*,dylib}", base: folder).any?
      end
    end

    def library_folders
      named = ENV.values_at("LD_LIBRARY_PATH", "LIBRARY_PATH").compact.flat_map { _1.split(":") }
      llvm = output(ENV.fetch("LLVM_CONFIG_PATH", "llvm-config"), "--libdir")
      xcode = output("xcode-select", "--print-path")
      apple = %w[usr Toolchains/XcodeDefault.xctoolchain/usr].map { "#{xcode}/#{_1}/lib" } if xcode
      [*named, *llvm, *apple, *Dir.glob(LIBRARY_FOLDERS.map { "#{_1}/" })]
    end

    def command(missing, rust)
      missing += ["curl"] if rust && !program?("rustup") && !program?("curl")
      unset = "unset LIBCLANG_PATH" if missing.include?("libclang") && ENV.key?("LIBCLANG_PATH")
      [unset, packages(missing), (rustup if rust)].compact.join(" && ")
    end

    def rustup = program?("rustup") ? "rustup update stable && rustup default stable" : RUSTUP

    def packages(missing)
      return if missing.empty?
      return "xcode-select --install" if CONFIG["host_os"].include?("darwin")

      debian, alpine = PACKAGES.values_at(*missing).transpose.map { _1.join(" ") }
      sudo = "sudo " unless Process.euid.zero?
      return "#{sudo}apk add #{alpine}" if program?("apk")
      return "#{sudo}apt-get update && #{sudo}apt-get install -y #{debian}" if program?("apt-get")

      "(your package manager, with Debian's names) install #{debian}"
    end
  end
end
