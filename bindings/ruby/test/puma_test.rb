# frozen_string_literal: true

require "json"
require "net/http"
require "timeout"
require_relative "test_helper"

# The example in examples/ruby/puma, under a real Puma in cluster mode with preload.
class PumaTest < TanninTest
  def setup
    skip "Puma is not installed for this Ruby" if Gem::Specification.find_all_by_name("puma").empty?
    command = [RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", Gem.bin_path("puma", "puma")]
    options = { chdir: "#{ROOT}/examples/ruby/puma", err: %i[child out] }
    @puma = IO.popen({ "PORT" => "0" }, [*command, "-C", "puma.rb"], **options)
    @log = +""
    Timeout.timeout(60) { @log << (@puma.gets || flunk(@log)) until @log.scan("booted").size == 2 }
    @port = Integer(@log[%r{Listening on http://127\.0\.0\.1:(\d+)}, 1])
  end

  def teardown
    return unless @puma

    Process.kill(:TERM, @puma.pid)
    @puma.read
    @puma.close
  end

  def post(rows)
    Net::HTTP.start("127.0.0.1", @port, nil) do |http|
      response = http.post("/", rows.to_json, "content-type" => "application/json")
      [response.code, JSON.parse(response.body)]
    end
  end

  def probabilities(a, b)
    odds = [a, b, b - a].map { Math.exp(_1) }
    odds.map { _1 / odds.sum }
  end

  # Gives the worker that answered.
  def check_request(random)
    rows = Array.new(random.rand(1..3)) { [random.rand(-3.0..3.0), random.rand(-3.0..3.0)] }
    status, body = post(rows)
    assert_equal "200", status, body
    assert_close rows.map { probabilities(*_1) }, Tannin.tensor(body["probabilities"])
    body["worker"]
  end

  def test_the_threads_of_forked_workers_share_one_compiled_function
    assert_includes @log, "Preloading application"
    status, body = post([[1, 2, 3]])
    assert_equal "400", status
    assert_includes body["error"], "[1, 3]"

    clients = Array.new(8) do |seed|
      Thread.new(Random.new(seed)) { |random| Array.new(40) { check_request(random) } }
    end
    assert_equal 2, (clients.flat_map(&:value).uniq - [@puma.pid]).size
  end
end
