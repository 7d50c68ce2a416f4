# frozen_string_literal: true

require "rbconfig"

# Loads the compiled extension, and says where the C library that was built with it is.
module Tannin
  # An extension misreads the objects of any other minor version of Ruby, which would still load it,
  # so each lies in a folder named for its own.
  EXTENSION = $LOAD_PATH.resolve_feature_path("tannin/#{RUBY_VERSION[/\d+\.\d+/]}/tannin")&.last
  private_constant :EXTENSION

  unless EXTENSION
    raise LoadError, "tannin has no extension for Ruby #{RUBY_VERSION}; build one with " \
                     "`gem install tannin --platform ruby`, or with `make ruby` in a checkout"
  end
  require EXTENSION

  # The shared C library, for Fiddle, FFI or a linker. It is a copy of the engine with threads and
  # handles of its own, so its values and this module's cannot be mixed.
  # @return [String] the absolute path of libtannin
  def self.library_path
    name = "libtannin.#{RbConfig::CONFIG["SOEXT"]}"
    # A platform gem has one for all its Rubies, a folder further up.
    own, shared = %w[.. ../..].map { File.expand_path("#{_1}/#{name}", EXTENSION) }
    File.exist?(own) ? own : shared
  end

  # @return [String] the absolute path of the folder that holds the C library's +tannin.h+
  def self.include_path = File.expand_path("../../../../include", __dir__)
end
