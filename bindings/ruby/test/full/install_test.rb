# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../install_helper"

# The gem as its users get it: each test installs it into an empty home outside the checkout.
class InstallTest < TanninTest
  include Installing

  INSTALL = [RbConfig.ruby, *GEM_INSTALL].freeze
  BUNDLE = [RbConfig.ruby, Gem.bin_path("bundler", "bundle")].freeze
  RAKE = [RbConfig.ruby, "-rrake", "-e", "Rake.application.run", "--"].freeze
  # A Ruby of a later minor version, as far as RubyGems and the gem can tell.
  ANOTHER_RUBY = <<~RUBY.freeze
    Object.send(:remove_const, :RUBY_VERSION)
    RUBY_VERSION = "#{RUBY_VERSION.sub(/\.(\d+)/) { ".#{Regexp.last_match(1).succ}" }}"
    def Gem.ruby_version = Gem::Version.new(RUBY_VERSION)
  RUBY

  def test_the_source_gem_builds_itself_and_leaves_no_build_tree
    user!(*INSTALL, build_gem("source"))
    assert_runs_the_readme RbConfig.ruby
    assert_carries_the_library
    assert_empty Dir.glob("**/{target,*.rlib,*.a,*.o}", base: @home)
  end

  def test_bundler_builds_it_from_a_git_url
    File.write("#{@folder}/Gemfile", %(gem "tannin", git: "file://#{commit_the_checkout}"\n))
    # The dependencies are kept from run to run. The clone's own files are new, so they are built.
    target = File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target"), ROOT)
    @env["CARGO_TARGET_DIR"] = "#{target}/bundler"
    user!(*BUNDLE, "install")
    assert_runs_the_readme RbConfig.ruby, "-rbundler/setup"
    assert_equal HALVES, user!(RbConfig.ruby, "-rbundler/setup", "-e", THROUGH_A_COMPILER)
  end

  def test_the_platform_gem_installs_and_runs_with_nothing_on_the_path
    @env["PATH"] = "#{@folder}/empty"
    user!(*INSTALL, build_gem("platform"))
    assert_runs_the_readme RbConfig.ruby
    @env.delete("PATH")
    assert_carries_the_library
  end

  def test_the_platform_gem_refuses_another_minor_version_of_ruby
    gem = build_gem("platform")
    File.write("#{@folder}/another.rb", ANOTHER_RUBY)
    another = [RbConfig.ruby, "-r#{@folder}/another"]
    assert_fails "requires Ruby version", *another, *INSTALL.drop(1), gem
    user!(*INSTALL, gem)
    assert_fails "has no extension for Ruby", *another, "-e", 'require "tannin"'
  end

  private

  def assert_fails(phrase, *command)
    output, status = Open3.capture2e(@env, *command, chdir: @folder)
    refute_predicate status, :success?, output
    assert_includes output, phrase
  end

  def build_gem(kind)
    run!(*RAKE, "gem:#{kind}", "PKG=#{@folder}/pkg", chdir: ROOT)
    Dir["#{@folder}/pkg/*.gem"].first
  end

  # A repository of the checkout as it is now, with whatever is not yet committed.
  def commit_the_checkout
    repository = "#{@folder}/tannin.git"
    git = ["git", "--git-dir", repository, "--work-tree", ROOT,
           "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run!("git", "init", "--bare", "--initial-branch=master", repository, chdir: @folder)
    run!(*git, "add", "--all", chdir: ROOT)
    run!(*git, "commit", "--no-gpg-sign", "--message=Tannin", chdir: ROOT)
    repository
  end

  def assert_carries_the_library
    assert_equal HALVES, user!(RbConfig.ruby, "-W0", "-e", THROUGH_FIDDLE)
    assert_equal HALVES, user!(RbConfig.ruby, "-e", THROUGH_A_COMPILER)
  end
end
