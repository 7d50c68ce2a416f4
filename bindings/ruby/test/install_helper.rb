# frozen_string_literal: true

require "open3"
require "tmpdir"
require_relative "library_helper"
require_relative "pages_helper"

# A user with an empty home for gems, outside the checkout.
module Installing
  include LibraryUsers
  include Pages

  # Ruby's arguments for `gem install`. A gemrc could send the gem to another home.
  GEM_INSTALL = %w[-rrubygems/gem_runner -e Gem::GemRunner.new.run(ARGV)
                   -- install --norc --local --no-document].freeze

  def setup
    @folder = File.realpath(Dir.mktmpdir)
    @home = "#{@folder}/home"
    @env = { "GEM_HOME" => @home, "RUBYLIB" => nil, "CARGO_TARGET_DIR" => nil }
  end

  def teardown = FileUtils.remove_entry(@folder)

  def run!(*command, chdir:)
    output, status = Open3.capture2e(*command, chdir:)
    assert_predicate status, :success?, output
    output
  end

  def user!(*command) = run!(@env, *command, chdir: @folder)

  def assert_runs_the_readme(*ruby)
    script = "#{checked_examples("README.md")}\nputs $LOADED_FEATURES.grep(%r{/lib/tannin})"
    loaded = user!(*ruby, "-e", script).lines.grep(%r{\A/})
    refute_empty loaded
    loaded.each { assert _1.start_with?(@home), "#{_1} is not of the installed gem" }
  end
end
