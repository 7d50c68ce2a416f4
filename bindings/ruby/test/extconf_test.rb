# frozen_string_literal: true

require_relative "test_helper"

# extconf.rb on machines that a PATH of small scripts stands in for. Nothing is compiled.
class ExtconfTest < TanninTest
  TOOLS = { "cargo" => "echo cargo 1.100.0", "make" => ":", "cc" => ":", "curl" => ":" }.freeze

  def setup
    @folder = Dir.mktmpdir
    FileUtils.touch("#{@folder}/libclang-18.so.1")
  end

  def teardown = FileUtils.remove_entry(@folder)

  def script(path, body) = path.tap { File.write(path, "#!/bin/sh\n#{body}", perm: 0o755) }

  # @return [String, nil] the complaint, without its sudo
  def configure(tools, *flags, os: "linux-gnu", headers: RbConfig::CONFIG["rubyhdrdir"], **env)
    bin = Dir.mktmpdir(nil, @folder)
    tools.each { |name, body| script("#{bin}/#{name}", body) }
    env = { PATH: bin, LIBCLANG_PATH: @folder, CARGO: nil, CC: nil, MAKE: nil, **env }
    source = 'RbConfig::CONFIG.update("host_os" => ARGV[0], "rubyhdrdir" => ARGV[1]); load ARGV[2]'
    output, status = Open3.capture2e(env.transform_keys(&:name), RbConfig.ruby, "-w", "-e", source,
                                     os, headers, "#{ROOT}/bindings/ruby/ext/tannin/extconf.rb",
                                     *flags, chdir: @folder)
    assert_equal status.success?, File.exist?("#{@folder}/Makefile"), output
    output.gsub("sudo ", "") unless status.success?
  end

  def command(...) = configure(...)[/^    (.+)/, 1]

  def test_a_bare_machine_gets_one_command_for_its_system
    bare = { LIBCLANG_PATH: __dir__, headers: @folder }
    rustup = "curl -sSf https://sh.rustup.rs | sh -s -- -y && . ~/.cargo/env"
    { %w[apt-get linux-gnu] => "apt-get update && apt-get install -y make build-essential " \
                               "libclang-dev ruby-dev curl",
      %w[apk linux-musl] => "apk add make build-base clang-dev ruby-dev curl",
      %w[brew darwin24] => "xcode-select --install" }.each do |(manager, os), packages|
      assert_equal "unset LIBCLANG_PATH && #{packages} && #{rustup}",
                   command({ manager => ":" }, os:, **bare)
    end
    assert_includes configure({}, **bare), "or later, make, a C compiler, libclang, Ruby's headers."
  end

  def test_only_what_is_missing_is_named
    alpine = TOOLS.merge("apk" => ":")
    assert_equal "apk add make", command(alpine.except("make"))
    assert_equal "apk add build-base", command(alpine.merge("cc" => "exit 1"))
    File.rename("#{@folder}/libclang-18.so.1", "#{@folder}/libclang-cpp.so.18")
    assert_equal "unset LIBCLANG_PATH && apk add clang-dev", command(alpine)
  end

  def test_an_old_rust_is_named_with_its_version
    complaint = configure(TOOLS.merge("cargo" => "echo cargo 1.9.0", "rustup" => ":"))
    assert_match(/needs Rust 1\.\d+ or later \(this is 1\.9\.0\)\..*^    rustup update/m, complaint)
  end

  def test_the_environment_may_name_the_tools
    tools = { "my-cargo" => TOOLS["cargo"], "gmake" => ":", "clang" => ":" }
    assert_nil configure(tools, CARGO: "my-cargo", MAKE: "gmake -j4", CC: "clang -O2",
                                LIBCLANG_PATH: nil, LIBRARY_PATH: @folder)
  end

  def test_wgpu_is_built_on_macos_or_when_asked_for
    [["darwin24", [], true], ["darwin24", ["--disable-wgpu"], false], ["linux-gnu", [], false],
     ["linux-gnu", ["--enable-wgpu"], true]].each do |os, flags, expected|
      assert_nil configure(TOOLS, *flags, os:)
      assert_equal expected, File.read("#{@folder}/Makefile").include?("--features tannin/wgpu")
    end
  end

  def test_a_build_for_a_named_target_is_installed_from_that_targets_folder
    assert_nil configure(TOOLS, CARGO_TARGET_DIR: "/built", CARGO_BUILD_TARGET: "some-triple")
    assert_equal ["/built/some-triple/release"] * 2,
                 File.read("#{@folder}/Makefile").scan(%r{install (\S+)/lib}).flatten
  end

  def test_cargo_links_dynamically_on_musl_and_keeps_the_users_flags
    flags = "-C link-arg=$ORIGIN"
    cargo = script("#{@folder}/cargo", 'echo "cargo 1.100.0 <$RUSTFLAGS>"')
    { "linux-gnu" => flags, "linux-musl" => "#{flags} -C target-feature=-crt-static" }
      .each do |os, expected|
      assert_nil configure(TOOLS, os:, CARGO: cargo, RUSTFLAGS: flags)
      built, = Open3.capture2({ "RUSTFLAGS" => flags }, "make", "--silent", chdir: @folder)
      assert_includes built, "<#{expected}>"
    end
  end
end
