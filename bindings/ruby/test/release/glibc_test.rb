# frozen_string_literal: true

require "minitest/autorun"
require_relative "../install_helper"
require_relative "../../../../packaging/platform_gem"

# The gems and C tarballs that `make gems` left in pkg/, with the tools that it fetched.
class GlibcTest < Minitest::Test
  include Installing

  CACHE = "#{ENV.fetch("XDG_CACHE_HOME") { "#{Dir.home}/.cache" }}/tannin".freeze
  TOOLS = "#{CACHE}/glibc-2.28".freeze
  VERSION = Gem::Specification.load("#{ROOT}/tannin.gemspec").version
  DEBIAN_RUBIES = { "bookworm" => "3.1", "trixie" => "3.3" }.freeze
  LINKS = [%w[-Llib -ltannin -Wl,-rpath,$ORIGIN/lib], %w[lib/libtannin.a -lm -ldl -pthread]].freeze

  PlatformGem::RUBIES.each do |version|
    define_method("test_x86_64_gem_on_ruby_#{version}") do
      assert_gem "x86_64", version, conda_ruby(version)
    end
  end

  DEBIAN_RUBIES.each do |suite, version|
    define_method("test_aarch64_gem_on_ruby_#{version}") do
      root = debian_for_arm(suite)
      assert_gem "aarch64", version, *qemu(root), "#{root}/usr/bin/ruby"
    end
  end

  def test_x86_64_gem_on_the_oldest_glibc
    ruby = [*on_the_oldest_glibc("x86_64"), conda_ruby("3.4")]
    assert_equal "glibc 2.28", user!(*ruby, "-retc", "-e", <<~RUBY)
      print Etc.confstr(Etc::CS_GNU_LIBC_VERSION)
    RUBY
    assert_gem "x86_64", "3.4", *ruby
  end

  %w[x86_64 aarch64].each do |arch|
    define_method("test_#{arch}_tarball_on_the_oldest_glibc") do
      user!("tar", "-xf", built("libtannin-#{arch}-linux-gnu.tar.gz"))
      File.write("#{@folder}/main.c", IN_C)
      LINKS.each do |link|
        user!("#{TOOLS}/bin/#{arch}-conda-linux-gnu-gcc", "main.c", "-Iinclude", *link)
        assert_equal HALVES, user!(*on_the_oldest_glibc(arch), "./a.out")
      end
    end
  end

  private

  def assert_gem(arch, version, *ruby)
    @env["PATH"] = "#{@folder}/empty"
    user!(*ruby, *GEM_INSTALL, built("tannin-#{VERSION}-#{arch}-linux-gnu.gem"))
    assert_match(/\Aruby #{version}\..*\[#{arch}-/, user!(*ruby, "--version"))
    assert_runs_the_readme(*ruby)
    assert_equal HALVES, user!(*ruby, "-W0", "-e", THROUGH_FIDDLE)
    assert_includes user!(*ruby, "#{@home}/bin/tannin", "--version"), VERSION.to_s
    assert_has_wgpu(*ruby)
  end

  # No machine has so many, and the refusal says whether Vulkan was looked for at all.
  def assert_has_wgpu(*ruby)
    script = 'Tannin.ones(1, device: "vulkan:99") rescue print $!.message'
    refusal = user!(*ruby, "-rtannin", "-e", script)
    assert_match(/vulkan/i, refusal)
    refute_includes refusal, "built without"
  end

  def built(name)
    path = File.expand_path("#{ENV.fetch("PKG", "pkg")}/#{name}", ROOT)
    path.tap { assert_path_exists path, "run make gems first" }
  end

  def conda_ruby(version) = "#{CACHE}/ruby-#{version}/bin/ruby"

  def qemu(root) = [`command -v qemu-aarch64; :`.chomp, "-L", root]

  # The words before a program that make it run on the glibc that the gems were linked against.
  def on_the_oldest_glibc(arch)
    root = "#{TOOLS}/#{arch}-conda-linux-gnu/sysroot"
    libraries = ["#{root}/lib64", *Dir["#{TOOLS}/lib/gcc/#{arch}-*/*"]].join(":")
    loader = [*Dir["#{root}/lib64/ld-linux-*"], "--library-path", libraries]
    arch == "aarch64" ? qemu(root) + loader : loader
  end

  # @return [String] a folder in which Debian's Ruby for ARM is unpacked
  def debian_for_arm(suite)
    root = "#{CACHE}/debian-#{suite}-arm64"
    return root if File.exist?(root)

    unpacked = Dir.mktmpdir(nil, CACHE)
    run!("mmdebstrap", "--mode=chrootless", "--variant=extract", "--arch=arm64", "--include=ruby",
         suite, unpacked, chdir: CACHE)
    File.symlink("usr/lib", "#{unpacked}/lib") unless File.exist?("#{unpacked}/lib")
    root.tap { File.rename(unpacked, root) }
  end
end
