# frozen_string_literal: true

require "minitest/autorun"
require "open3"
require "tannin"
require "tmpdir"
require_relative "pages_helper"

# What the gem's tests share.
class TanninTest < Minitest::Test
  include Pages

  def assert_close(expected, tensor, tolerance = 1e-5)
    expected = Tannin.tensor(expected)
    assert_equal expected.shape, tensor.shape
    pairs = [expected.to_a].flatten.zip([tensor.to_a].flatten)
    pairs.each { |wanted, value| assert_in_delta wanted, value, tolerance }
  end

  def assert_refused(error_class, *phrases, &)
    error = assert_raises(error_class, &)
    assert_kind_of Tannin::Error, error
    phrases.each { assert_includes error.message, _1 }
  end

  # Runs a fresh Ruby that can load the gem; gives its output and its status.
  def ruby(*arguments, env: {})
    Open3.capture2e(env, RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", *arguments)
  end

  def assert_ruby(...)
    output, status = ruby(...)
    assert_predicate status, :success?, output
    output
  end

  # Runs lines of shell in +folder+, where `ruby` is this one and can load the gem.
  def assert_shell(script, folder)
    env = { "RUBYLIB" => "#{ROOT}/bindings/ruby/lib",
            "PATH" => "#{RbConfig::CONFIG["bindir"]}:#{ENV.fetch("PATH")}" }
    output, status = Open3.capture2e(env, "sh", "-ec", script, chdir: folder)
    assert_predicate status, :success?, output
    output
  end

  # A file that `make peers` made.
  def peer(name)
    cache = ENV.fetch("XDG_CACHE_HOME") { "#{Dir.home}/.cache" }
    path = File.join(ENV.fetch("TANNIN_PEERS", "#{cache}/tannin/peers"), name)
    File.exist?(path) ? path : skip("there is no #{path}; run make peers with a network")
  end

  def fetch_or_skip(models)
    models.each { Tannin::Hub.resolve(_1) }
  rescue Tannin::FileError => e
    skip e.message
  end
end
