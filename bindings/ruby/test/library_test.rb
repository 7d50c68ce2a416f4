# frozen_string_literal: true

require_relative "test_helper"
require_relative "library_helper"

# The extension, and the C library that comes with it.
class LibraryTest < TanninTest
  include LibraryUsers

  def test_fiddle_calls_it_beside_the_extension
    assert_equal HALVES, assert_ruby("-W0", "-e", THROUGH_FIDDLE)
  end

  def test_the_extension_exports_no_c_calls_that_could_stand_in_for_it
    skip "macOS binds each symbol to its own library" if RUBY_PLATFORM.include?("darwin")
    assert_equal "[true, false]", assert_ruby("-W0", "-rtannin", "-rfiddle", "-e", <<~RUBY)
      print(%w[Init_tannin tnn_version].map { (Fiddle::Handle::DEFAULT[_1] rescue 0) != 0 })
    RUBY
  end

  def test_a_ruby_that_the_extension_was_not_built_for_does_not_load_it
    output, status = ruby("-W0", "-e", 'RUBY_VERSION = "3.99.0"; require "tannin"')
    refute_predicate status, :success?, output
    assert_includes output, "has no extension for Ruby 3.99.0"
  end

  def test_a_c_program_compiles_against_it
    assert_equal HALVES, assert_ruby("-e", THROUGH_A_COMPILER)
  end
end
