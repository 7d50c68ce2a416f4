# frozen_string_literal: true

require "json"
require "net/http"
require "timeout"
require_relative "../test_helper"

# The app of docs/web.md under Puma in cluster mode, and the download of docs/hub.md.
class WebAppTest < TanninTest
  MODELS = %w[HuggingFaceTB/SmolLM2-135M-Instruct cross-encoder/ms-marco-MiniLM-L6-v2
              sentence-transformers/all-MiniLM-L6-v2].freeze

  def setup = fetch_or_skip(MODELS)

  def test_the_hubs_page_gives_what_it_says
    assert_ruby("-e", checked_examples("docs/hub.md"))
  end

  def test_forked_workers_stream_answers_that_fit_the_schema
    skip "Puma is not installed for this Ruby" if Gem::Specification.find_all_by_name("puma").empty?
    serving do |port|
      refused = ["/", "/?q=%FF", "/?q[]=a", "/?q=#{"a" * 501}"]
      refused.each { assert_equal "400", get(port, _1).first }

      clients = Array.new(4) { Thread.new { get(port, "/?q=Where+is+the+office") } }
      clients.map(&:value).each do |status, pieces|
        assert_equal "200", status
        assert_operator pieces.size, :>, 1
        assert_includes JSON.parse(pieces.join).fetch("answer"), "Oslo"
      end
    end
  end

  private

  # Runs the page's own command, on a free port.
  def serving
    options = read_page("docs/web.md")[/`puma (.+?)`/, 1].sub(":9292", ":0").split
    command = [RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", Gem.bin_path("puma", "puma"), *options]
    Dir.mktmpdir do |folder|
      File.write("#{folder}/config.ru", checked_examples("docs/web.md"))
      IO.popen(command, chdir: folder, err: %i[child out]) do |puma|
        yield port_once_booted(puma)
      ensure
        Process.kill(:TERM, puma.pid)
        puma.read
      end
    end
  end

  def port_once_booted(puma)
    log = +""
    Timeout.timeout(120) { log << (puma.gets || flunk(log)) until log.scan("booted").size == 2 }
    Integer(log[%r{Listening on http://127\.0\.0\.1:(\d+)}, 1])
  end

  def get(port, path)
    pieces = []
    response = Net::HTTP.start("127.0.0.1", port, nil) do |http|
      http.request_get(path) { |answer| answer.read_body { pieces << _1 } }
    end
    [response.code, pieces]
  end
end
