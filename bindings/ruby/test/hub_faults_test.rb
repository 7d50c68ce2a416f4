# frozen_string_literal: true

require "time"
require "timeout"
require "zlib"
require_relative "hub_helper"

# Downloads that are cut, refused, spoilt, stopped or made at once.
class HubFaultsTest < HubTestCase
  FETCH = ["-rtannin", "-e", 'print Tannin::Hub.resolve("me/tiny")'].freeze

  def partials = Dir[cached("blobs/*.incomplete")]

  def wait_for_partial(bytes)
    Timeout.timeout(60) { sleep 0.01 until partials.map { File.size?(_1) } == [bytes] }
  end

  def stall_at(bytes) = spoil { _1.cut(bytes) { sleep } }

  def test_a_dropped_connection_is_resumed
    spoil { _1.cut(60_000) }
    assert_files MODEL, resolve
    assert_equal [nil, "bytes=60000-"], ranges
    assert_empty partials
  end

  def test_a_download_that_gets_further_is_never_given_up
    spoil(times: 99) { _1.cut(5000) }
    assert_files MODEL, resolve
    assert_equal 20, ranges.size
  end

  def test_a_server_that_ignores_or_misreads_a_range
    whole = Response.new(200, {}, "").with(MODEL[WEIGHTS])
    misread = Response.new(206, { "Content-Range" => "bytes 0-99999/100000" }, "").with(whole.body)
    [whole, misread, Response.empty(416)].each do |second|
      FileUtils.rm_rf(@cache)
      responses = [whole.cut(60_000), second]
      spoil(times: 2) { responses.shift }
      assert_files MODEL, resolve
    end
  end

  def test_a_silent_server_is_tried_again
    ENV["HF_HUB_DOWNLOAD_TIMEOUT"] = "0.3"
    stall_at(60_000)
    assert_files MODEL, resolve
    assert_equal "bytes=60000-", ranges.last
  end

  def test_a_short_body_with_no_length_is_completed
    [WEIGHTS, "vocab.txt"].each do |name|
      FileUtils.rm_rf(@cache)
      spoil(name) { _1.with(_1.body.chop, "Content-Length" => nil) }
      assert_files MODEL, resolve
    end
  end

  def test_with_no_size_at_all_the_checksum_tells_a_short_body
    short = true
    @hub.fault = lambda do |request, response|
      next response unless response.status == 200

      body = short && request.get?("vocab.txt") ? response.body.chop : response.body
      response.with(body, "Content-Length" => nil)
    end
    assert_refused(Tannin::FileError, "vocab.txt", "checksum") { resolve }
    short = false
    assert_files MODEL, resolve
  end

  def test_a_body_that_is_gzipped_unasked_is_decoded
    cut = true
    @hub.fault = lambda do |request, response|
      next response unless [200, 206].include?(response.status)

      zipped = response.with(Zlib.gzip(response.body), "Content-Encoding" => "gzip")
      cut && request.get?(WEIGHTS) ? zipped.cut(60_000).tap { cut = false } : zipped
    end
    assert_files MODEL, resolve
  end

  def test_wrong_bytes_are_never_kept
    { "checksum" => ->(body) { body.reverse }, "longer" => ->(body) { "#{body}<html>" } }
      .to_a.product([WEIGHTS, "vocab.txt"]) do |(phrase, change), name|
      spoil(name, times: 99) { _1.with(change.call(_1.body)) }
      assert_refused(Tannin::FileError, name, phrase) { resolve }
      assert_equal [[], []], [partials, files_in(cached("snapshots"))]
      FileUtils.rm_rf(@cache)
    end
    spoil { _1.with(_1.body.reverse) }
    assert_files MODEL, resolve
  end

  def test_a_sign_in_page_is_not_taken_for_a_model
    @hub.fault = ->(*) { Response.new(200, { "ETag" => '"page"' }, "").with("<html>") }
    assert_refused(Tannin::FileError, "HF_ENDPOINT", "proxy") { resolve }
    assert_empty files_in(@folder)
  end

  def test_a_busy_hub_is_waited_for_as_long_as_it_asks
    busy = [{}, { "Retry-After" => 7 }, { "RateLimit" => '"resolvers";r=0;t=55' },
            { "Retry-After" => "soon" }, { "Retry-After" => (Time.now + 200).httpdate }]
    @hub.fault = ->(_, response) { busy.empty? ? response : Response.empty(429, busy.shift) }
    assert_files MODEL, resolve
    assert_equal [0.25, 7, 55, 2], @waits.first(4)
    assert_includes 100..200, @waits.last
  end

  def test_retries_end
    spoil(times: 99) { Response.empty(503) }
    assert_refused(Tannin::FileError, WEIGHTS, "503", "try again") { resolve }
    assert_equal [0.25, 0.5, 1, 2, 4, 8], @waits.slice!(0..)
    spoil { Response.empty(429, "Retry-After" => 3600) }
    assert_refused(Tannin::FileError, "429", "300 s") { resolve }
    assert_empty @waits
    @hub.stop
    assert_refused(Tannin::FileError, "could not fetch", "network") { resolve }
    assert_equal [0.25, 0.5], @waits
  end

  def test_a_failure_is_not_remembered_as_a_missing_file
    [403, 500].each do |status|
      @hub.fault = ->(request, ok) { request.target.end_with?("txt") ? Response.empty(status) : ok }
      assert_refused(Tannin::FileError, status.to_s) { resolve }
    end
    @hub.fault = ->(_, response) { response }
    assert_files MODEL, resolve
  end

  def test_a_server_that_closes_each_connection_costs_no_retry
    @hub.fault = ->(_, response) { response.cut(response.body.size) }
    assert_files MODEL, resolve
    assert_empty @waits
  end

  def test_a_download_that_is_killed_leaves_one_partial_file_and_resumes
    { "KILL" => 30_000, "INT" => 60_000 }.each do |signal, bytes|
      stall_at(30_000)
      trap = '-etrap("INT", "DEFAULT")' # A job in the background starts with it ignored.
      pid = spawn(RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", trap, *FETCH, err: File::NULL)
      begin
        wait_for_partial(bytes)
      ensure
        Process.kill(signal, pid)
      end
      assert_equal Signal.list[signal], Process.wait2(pid).last.termsig
    end
    assert_files MODEL, resolve
    assert_equal [[nil, "bytes=30000-", "bytes=60000-"], []], [ranges, partials]
  end

  def test_timeout_stops_a_download_and_a_wait_for_its_lock
    stall_at(60_000)
    holder = Thread.new { assert_raises(Timeout::Error) { resolve } }
    wait_for_partial(60_000)
    assert_raises(Timeout::Error) { Timeout.timeout(0.2) { resolve } }
    holder.raise(Timeout::Error)
    holder.join
    assert_files MODEL, resolve
    assert_equal [nil, "bytes=60000-"], ranges
  end

  def test_threads_and_processes_download_each_file_once
    asked = -> { @hub.requests.count { _1.verb == "HEAD" && _1.target.end_with?(WEIGHTS) } }
    spoil { |response| response.tap { Timeout.timeout(60) { sleep 0.01 until asked.call >= 6 } } }
    workers = Array.new(4) { Thread.new { resolve } } +
              Array.new(2) { Thread.new { assert_ruby(*FETCH) } }
    assert_equal [cached("snapshots/#{@commit}")], workers.map(&:value).uniq
    assert_files MODEL, resolve
    assert_equal [MODEL.size, []], [@hub.downloads.size, partials]
  end
end
