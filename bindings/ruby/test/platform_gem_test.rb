# frozen_string_literal: true

require "rubygems/package"
require_relative "test_helper"

# What `rake gem:platform` packs, with small files in place of compiled ones. full/install_test.rb
# installs a real one.
class PlatformGemTest < TanninTest
  RUBIES = %w[3.1 3.2 3.3 3.4 4.0].freeze

  def setup = @folder = Dir.mktmpdir

  def teardown = FileUtils.remove_entry(@folder)

  def rake(platform, rubies)
    compiled = Dir.mktmpdir(nil, @folder)
    rubies.product(%w[tannin.so tannin.bundle libtannin.so libtannin.dylib]) do |ruby, name|
      File.write("#{FileUtils.mkdir_p("#{compiled}/tannin/#{ruby}").first}/#{name}", ruby)
    end
    ruby("-C", ROOT, "-rrake", "-e", "Rake.application.run", "--", "gem:platform",
         "PLATFORM=#{platform}", "COMPILED=#{compiled}", "PKG=#{@folder}").first
  end

  def spec(platform, rubies = RUBIES)
    output = rake(platform, rubies)
    Gem::Package.new(Dir["#{@folder}/tannin-*-#{platform}.gem"].first || flunk(output)).spec
  end

  def compiled(spec) = spec.files.grep(/\.(so|bundle|dylib|rs)\b/).map { _1.split("/tannin/").last }

  def allowed(spec)
    (RUBIES + %w[3.0 4.1]).select { spec.required_ruby_version =~ Gem::Version.new("#{_1}.2") }
  end

  def test_one_gem_holds_every_ruby_and_one_c_library
    linux = spec("aarch64-linux-gnu")
    assert_equal RUBIES.map { "#{_1}/tannin.so" } + %w[libtannin.so libtannin.so.0], compiled(linux)
    assert_equal [RUBIES, []], [allowed(linux), linux.extensions]
    assert linux.required_rubygems_version.satisfied_by?(Gem::Version.new("3.3.15"))
  end

  def test_a_gem_for_macos_fits_any_release_and_only_its_own_rubies
    mac = spec("arm64-darwin", %w[3.4])
    assert_equal [%w[3.4/tannin.bundle libtannin.dylib], %w[3.4]], [compiled(mac), allowed(mac)]
    assert_nil mac.platform.version
  end

  def test_a_gem_for_musl_turns_away_a_rubygems_that_cannot_tell_it_from_glibc
    musl = spec("x86_64-linux-musl")
    refute musl.required_rubygems_version.satisfied_by?(Gem::Version.new("3.3.15"))
  end

  # The complaints about a library of some C that was linked against a glibc of one function.
  def glibc_check(source, version, *flags)
    File.write("#{@folder}/versions", "GLIBC_#{version} { global: f; };")
    { "libm.so" => ["void f(void) {}", "-Wl,--version-script=versions"],
      "checked.so" => [source, "-L.", "-lm", *flags] }.each do |name, (code, *words)|
      File.write("#{@folder}/code.c", code)
      system(*%W[cc -shared -fPIC code.c -o #{name}], *words, chdir: @folder, exception: true)
    end
    output, status = Open3.capture2e("#{ROOT}/packaging/check_glibc.sh", "2.28", "checked.so",
                                     chdir: @folder)
    output.tap { assert_equal output.empty?, status.success? }
  end

  def test_a_library_that_an_old_glibc_could_not_load_is_caught
    skip "this system has no glibc" unless RUBY_PLATFORM.match?(/linux(-gnu)?\z/)
    calls = "void f(void), NAME(void); void g(void) { f(); NAME(); }"
    assert_empty glibc_check(calls, "2.28", "-DNAME=rb_gc")
    assert_empty glibc_check(calls, "2.3", "-DNAME=rb_gc")
    assert_match(/needs f \(?GLIBC_2.29/, glibc_check(calls, "2.29", "-DNAME=rb_gc"))
    assert_includes glibc_check(calls, "2.28", "-DNAME=newer"), "needs newer"
    assert_includes glibc_check(calls, "2.28", "-DNAME=rb_gc", "-Wl,-rpath,/build"), "in /build"
  end

  def test_a_gem_that_would_install_where_it_cannot_load_is_not_built
    assert_includes rake("x86_64-linux", RUBIES), "no platform gem"
    assert_includes rake("x86_64-linux-gnu", RUBIES - %w[3.2]), "lacks Ruby 3.2"
    assert_includes rake("x86_64-linux-gnu", []), "make ruby"
    assert_empty Dir["#{@folder}/*.gem"]
  end
end
