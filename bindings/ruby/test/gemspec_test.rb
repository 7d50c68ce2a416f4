# frozen_string_literal: true

require_relative "test_helper"

# What can be told of the source gem without compiling it.
class GemspecTest < TanninTest
  def test_cargo_takes_the_files_of_the_source_gem_alone
    Dir.mktmpdir do |folder|
      Gem::Specification.load("#{ROOT}/tannin.gemspec").files.each do |file|
        FileUtils.mkdir_p(File.dirname("#{folder}/#{file}"))
        FileUtils.cp("#{ROOT}/#{file}", "#{folder}/#{file}")
      end
      command = %w[cargo fetch --locked --target host-tuple]
      output, status = Open3.capture2e(*command, chdir: folder)
      assert_predicate status, :success?, output
    end
  end
end
