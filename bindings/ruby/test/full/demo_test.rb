# frozen_string_literal: true

require "socket"
require_relative "../test_helper"

# `make demo`, with and without a network.
class DemoTest < TanninTest
  DEMO = "#{ROOT}/examples/ruby/distilgpt2_ffn.rb".freeze

  def test_the_real_weights_agree_with_the_reference
    output = assert_ruby(DEMO)
    skip "distilgpt2 could not be fetched: #{output.lines.first}" if output.include?("No model")
    assert_includes output, "distilbert/distilgpt2"
    assert_includes output, "24 misses"
  end

  def test_with_no_network_it_says_so_and_runs_on_seeded_weights
    closed_port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
    Dir.mktmpdir do |cache|
      env = { "HF_HUB_CACHE" => cache, "HF_ENDPOINT" => "http://127.0.0.1:#{closed_port}" }
      assert_match(/No model.*seeded.*agree with the reference/m, assert_ruby(DEMO, env:))
    end
  end
end
