# frozen_string_literal: true

# Packages the gem into pkg/, or into the folder that PKG names. The Makefile does everything else.

require "rubygems/package"
require "tmpdir"
require_relative "packaging/platform_gem"

SPEC = Gem::Specification.load(File.join(__dir__, "tannin.gemspec"))
PKG = File.expand_path(ENV.fetch("PKG", "pkg"))

# Builds a gem of the files in the current folder.
def package(spec)
  mkdir_p PKG
  Gem::Package.build(spec, false, false, File.join(PKG, spec.file_name))
end

desc "Build both gems"
task default: %w[gem:source gem:platform]

namespace :gem do
  desc "Build the gem that compiles as it is installed"
  task(:source) { package(SPEC.dup) }

  desc "Build a gem that needs no compiler, for this Ruby or from the extensions in COMPILED"
  task :platform do
    gem = PlatformGem.new(SPEC, ENV.fetch("PLATFORM") { PlatformGem.local })
    Dir.mktmpdir do |work|
      compiled = ENV.fetch("COMPILED") do
        "#{work}/lib".tap { sh "make", "ruby", "RUBY=#{RbConfig.ruby}", "GEM_LIB=#{_1}" }
      end
      spec = gem.stage(compiled, "#{work}/gem")
      Dir.chdir("#{work}/gem") { package(spec) }
    end
  end
end
