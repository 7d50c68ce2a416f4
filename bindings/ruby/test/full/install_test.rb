# frozen_string_literal: true

require_relative "../test_helper"

# The gem as its users get it.
class InstallTest < TanninTest
  def run!(*command, **options)
    output, status = Open3.capture2e(*command, **options)
    assert_predicate status, :success?, output
    output
  end

  def test_the_built_gem_installs_into_an_empty_home_and_runs_the_readme
    Dir.mktmpdir do |folder|
      env = { "GEM_HOME" => "#{folder}/home", "GEM_PATH" => "", "CARGO_TARGET_DIR" => nil }
      run!("gem", "build", "tannin.gemspec", "--output", "#{folder}/tannin.gem", chdir: ROOT)
      run!(env, "gem", "install", "--local", "--no-document", "tannin.gem", chdir: folder)
      script = "#{code_blocks("README.md", "ruby").join}\nprint $LOADED_FEATURES.grep(/tannin.rb/)"
      assert_includes run!(env, RbConfig.ruby, "-e", script, chdir: folder), "#{folder}/home"
    end
  end
end
