# frozen_string_literal: true

require "digest"
require "socket"
require "stringio"
require_relative "models_helper"
require_relative "../../../examples/ruby/support/progress"

# How the examples fetch models, against a server made here.
class HubTest < TanninTest
  include ModelAssertions

  def setup
    @folder = Dir.mktmpdir
    @environment = ENV.to_h
    @server = TCPServer.new("127.0.0.1", 0)
    ENV.update("XDG_CACHE_HOME" => @folder, "HF_ENDPOINT" => "http://127.0.0.1:#{@server.addr[1]}")
  end

  def teardown
    @thread&.kill&.join
    @server.close
    ENV.replace(@environment)
    FileUtils.rm_rf(@folder)
  end

  # The block gives the response for the last part of a path.
  def serve
    @thread = Thread.new do
      loop do
        client = @server.accept
        client.write("HTTP/1.1 ", yield(File.basename(client.gets("\r\n\r\n").split[1])))
        client.close
      end
    end
  end

  def whole(body) = "200 OK\r\nContent-Length: #{body.bytesize}\r\n\r\n#{body}"

  def test_a_model_is_fetched_by_name_and_then_runs_with_no_network
    serve do |name|
      path = "#{TINY}/gpt2/#{name}"
      File.exist?(path) ? whole(File.binread(path)) : "404 Not Found\r\n\r\n"
    end
    _, progress = capture_io { assert_generates Checkpoint.open("me/tiny"), "#{TINY}/gpt2", 1e-4 }
    assert_includes progress, "Fetching model.safetensors (0.1 MB)\n"
    @thread.kill.join
    @server.close
    assert_silent { assert_generates Checkpoint.open("me/tiny"), "#{TINY}/gpt2", 1e-4 }
  end

  def test_a_gguf_file_is_fetched_by_name
    serve { whole(File.binread("#{TINY}/#{_1}")) }
    capture_io { assert_equal 32, Checkpoint.open("me/tiny/llama-f16.gguf").config["hidden_size"] }
  end

  def test_a_file_that_is_not_what_the_hub_announced_is_not_kept
    etag = "X-Linked-Etag: \"#{Digest::SHA256.hexdigest("right")}\""
    serve do |name|
      { "short" => whole("right").chop, "page" => "200 OK\r\nContent-Type: text/html\r\n\r\n<html>",
        "changed" => "302 Found\r\nLocation: /blob\r\n#{etag}\r\nContent-Length: 0\r\n\r\n",
        "blob" => whole("wrong"), "busy" => "503 Busy\r\n\r\n" }.fetch(name)
    end
    %w[short page changed busy ../outside].each do |name|
      capture_io { assert_raises(Hub::Unavailable) { Hub.find("me/tiny", name) } }
    end
    assert_empty(Dir["#{@folder}/**/*"].select { File.file?(_1) })
  end

  def test_that_a_file_was_missing_counts_only_while_the_hub_cannot_be_reached
    response = nil
    serve { response }
    find = lambda do |answer|
      response = answer
      capture_io { return Hub.find("me/tiny", "late") }
    end
    ["404 Not Found\r\n\r\n", "503 Busy\r\n\r\n"].each { assert_nil find.call(_1) }
    assert_raises(Hub::Unavailable) { find.call(whole("here").chop) }
    path = find.call(whole("here"))
    assert_equal ["here", [path]], [File.read(path), Dir["#{path}*"]]
  end

  def test_a_refusal_hints_at_its_causes
    serve { "#{_1} Denied\r\n\r\n" }
    %w[401 403].each do |code|
      error = assert_raises(Hub::Unavailable) { Hub.fetch("me/tiny", code) }
      assert_match(/#{code}.*check the name.*gated/, error.message)
    end
  end

  def test_a_name_is_escaped_in_its_url
    serve { whole(_1) }
    capture_io do
      assert_equal "a%20%C3%A9%23%3F%25.gguf", File.read(Hub.fetch("me/tiny", "a é#?%.gguf"))
    end
  end

  def fetch_known
    capture_io { return Hub.fetch("me/tiny", "weights", sha256: Digest::SHA256.hexdigest("whole")) }
  end

  def test_a_known_file_is_fetched_through_a_redirect_and_then_comes_from_the_cache
    serve { _1 == "blob" ? whole("whole") : "302 Found\r\nLocation: /blob\r\n\r\n" }
    path = fetch_known
    @thread.kill.join
    @server.close
    assert_equal [path, "whole"], [fetch_known, File.read(path)]
  end

  def test_a_failed_download_of_a_known_file_leaves_nothing
    responses = [whole("whole").chop, "200 OK\r\n\r\n<html>Sign in</html>",
                 "200 OK\r\nContent-Length: many\r\n\r\n", "404 Not Found\r\n\r\n"]
    response = nil
    serve { response }
    responses.each do |next_response|
      response = next_response
      assert_raises(Hub::Unavailable) { fetch_known }
    end
    @thread.kill.join
    @server.close
    assert_raises(Hub::Unavailable) { fetch_known }
    assert_empty(Dir["#{@folder}/**/*"].select { File.file?(_1) })
  end

  def test_a_terminal_gets_a_bar
    screen = StringIO.new.tap { _1.define_singleton_method(:tty?) { true } }
    Progress.show("m", 2_000_000, screen) { |bar| 2.times { bar.advance(1_000_000) } }
    assert_match(/\rFetching m \(2.0 MB\) \[={15} {15}\] 50%\r.*\[={30}\] 100%\n\z/, screen.string)
  end
end
