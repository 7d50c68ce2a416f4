# frozen_string_literal: true

Gem::Specification.new do |spec|
  spec.name = "tannin"
  spec.version = File.read(File.join(__dir__, "Cargo.toml"))[/^version = "(.+)"/, 1]
  spec.summary = "Persistent, replayed neural-network graphs"
  spec.description = "Runs neural networks as graphs that are realized once and then replayed."
  spec.authors = ["The Tannin authors"]
  spec.license = "MIT"
  spec.required_ruby_version = ">= 3.1"
  spec.requirements = ["Rust 1.94 or later", "a C compiler", "libclang", "make"]
  spec.metadata["rubygems_mfa_required"] = "true"

  # The gemspec sits at the root so that the core crate travels in the gem as it is.
  spec.files = Dir.glob(
    %w[Cargo.{toml,lock} build.rs LICENSE {README,CHANGELOG}.md docs/*.{md,svg} include/*.h
       src/**/*.* metal/{Cargo.toml,lib.rs} bindings/ruby/{ext,lib,sig}/**/*.{rb,rbs,rs,toml}],
    base: __dir__
  )
  spec.bindir = "bindings/ruby/exe"
  spec.executables = ["tannin"]
  spec.require_paths = ["bindings/ruby/lib"]
  spec.extensions = ["bindings/ruby/ext/tannin/extconf.rb"]
end
