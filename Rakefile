# frozen_string_literal: true

# Packages the gem into pkg/, or into the folder that PKG names. The Makefile does everything else.

require "rubygems/package"
require "tmpdir"

SPEC = Gem::Specification.load(File.join(__dir__, "tannin.gemspec"))
PKG = File.expand_path(ENV.fetch("PKG", "pkg"))
MINOR = RUBY_VERSION[/\d+\.\d+/]

# Builds a gem of the files in the current folder.
def package(spec)
  mkdir_p PKG
  Gem::Package.build(spec, false, false, File.join(PKG, spec.file_name))
end

# The gem with compiled files in place of their sources, for this platform and this Ruby alone.
def platform_spec(files)
  SPEC.dup.tap do |spec|
    spec.platform = Gem::Platform.local
    spec.required_ruby_version = "~> #{MINOR}.0"
    spec.extensions = []
    spec.requirements = []
    spec.files = files
  end
end

desc "Build both gems"
task default: %w[gem:source gem:platform]

namespace :gem do
  desc "Build the gem that compiles as it is installed"
  task(:source) { package(SPEC.dup) }

  desc "Build the gem that needs no Rust or compiler, for this platform and Ruby #{MINOR}"
  task :platform do
    Dir.mktmpdir do |stage|
      SPEC.files.grep_v(%r{\A(Cargo\.|build\.rs|src/|bindings/ruby/ext/)}).each do |file|
        mkdir_p File.dirname("#{stage}/#{file}"), verbose: false
        cp file, "#{stage}/#{file}", verbose: false
      end
      sh "make", "ruby", "RUBY=#{RbConfig.ruby}", "GEM_LIB=#{stage}/bindings/ruby/lib"
      Dir.chdir(stage) { package(platform_spec(Dir["**/*"].select { File.file?(_1) })) }
    end
  end
end
