# frozen_string_literal: true

require "json"
require_relative "mock_hub"
require_relative "test_helper"

# Gives each test an empty cache, and a mock hub that has the model me/tiny.
class HubTestCase < TanninTest
  Response = MockServer::Response
  WEIGHTS = "model.safetensors"
  MODEL = { "config.json" => '{"model_type": "bert"}', "vocab.txt" => "a\nb\n",
            WEIGHTS => Random.new(1).bytes(100_000) }.freeze

  # Notes the waits between retries, in place of sleeping through them.
  module Waits
    def sleep(seconds) = Thread.current[:hub_waits]&.push(seconds) || super
  end
  Tannin::Hub.module_eval("Fetch && Retry", __FILE__, __LINE__).prepend(Waits)

  def setup
    @folder = File.realpath(Dir.mktmpdir)
    @cache = "#{@folder}/home/hub"
    @environment = ENV.to_h
    @hub = MockHub.new
    @commit = @hub.push(MODEL)
    @waits = Thread.current[:hub_waits] = []
    ENV.delete_if { |name, _| name.match?(/\A(HF_|HUGGING|TRANSFORMERS_)|_proxy\z/i) }
    ENV.update("HF_HOME" => "#{@folder}/home", "HF_ENDPOINT" => @hub.front.url)
  end

  def teardown
    Thread.current[:hub_waits] = nil
    ENV.replace(@environment)
    @hub.stop
    FileUtils.rm_rf(@folder)
  end

  def resolve(source = "me/tiny", **options) = Tannin::Hub.resolve(source, **options)

  def cached(path) = "#{@cache}/models--me--tiny/#{path}"

  def files_in(folder) = Dir.glob("**/*", base: folder).select { File.file?("#{folder}/#{_1}") }

  def assert_files(expected, folder)
    assert_equal expected.keys.sort, files_in(folder).sort
    expected.each { |name, body| assert body.b == File.binread("#{folder}/#{name}"), name }
  end

  def assert_no_request
    before = @hub.requests.size
    yield.tap { assert_equal before, @hub.requests.size }
  end

  # The block changes the response to the first +times+ downloads of a file.
  def spoil(name = WEIGHTS, times: 1)
    @hub.fault = lambda do |request, response|
      spoilt = request.get?(name) && response.status < 300 && (times -= 1) >= 0
      spoilt ? yield(response) : response
    end
  end

  def ranges = @hub.downloads(WEIGHTS).map { _1.headers["range"] }
end
