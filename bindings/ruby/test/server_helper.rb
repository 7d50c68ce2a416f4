# frozen_string_literal: true

require "json"
require "net/http"
require "pathname"
require "stringio"
require "timeout"
require_relative "test_helper"

# What the tests of the server and of the command share.
class ServerTestCase < TanninTest
  LLAMA = File.join(__dir__, "fixtures/models/llama")
  BERT = File.join(__dir__, "fixtures/models/bert")
  COMMAND = [RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib",
             "#{ROOT}/bindings/ruby/exe/tannin"].freeze
  NO_KEY = { "TANNIN_API_KEY" => nil }.freeze
  # What transformers made of the tiny model.
  FACTS = JSON.parse(File.read("#{LLAMA}/expected.json", encoding: "UTF-8")).freeze
  ASK = { model: "llm", messages: [{ role: "user", content: FACTS["text"] }],
          max_tokens: FACTS["greedy"].size }.freeze
  INPUT = { model: "llm", input: FACTS["text"], max_output_tokens: ASK[:max_tokens] }.freeze
  PAINT = { name: "paint", description: "Paints the wall",
            parameters: { type: "object", properties: { color: { "$ref": "#/$defs/color" } },
                          required: %w[color], additionalProperties: false,
                          "$defs": { color: { enum: %w[red blue] } } } }.freeze
  TOOLS = [PAINT, { name: "rest" }].map { { type: "function", function: _1 } }.freeze
  VALID = [["paint", '{"color":"red"}'], ["paint", '{"color":"blue"}'], ["rest", "{}"]].freeze
  CALLS = [{ name: "paint", arguments: { "color" => "red" } },
           { name: "rest", arguments: {} }].freeze

  Answer = Struct.new(:status, :headers, :text) do
    def json = JSON.parse(text)

    def choice = json["choices"].first

    def events = text.split("\n\n").map { _1.delete_prefix("data: ") }

    def chunks = (events - ["[DONE]"]).map { JSON.parse(_1) }

    def deltas = chunks.filter_map { _1.dig("choices", 0, "delta") }

    def streamed = deltas.map { _1["content"] }.join
  end

  def llm = @llm ||= Tannin::LLM.from_pretrained(LLAMA)

  def embed = @embed ||= Tannin.pipeline("embedding", BERT)

  def app = @app ||= Tannin::Server.new({ llm:, embed: })

  def log = @log ||= StringIO.new

  # @param more [Hash] entries of the environment, where nil removes one
  def rack_env(path, body = nil, more = {})
    text = body.is_a?(String) ? body : JSON.generate(body)
    { "REQUEST_METHOD" => body ? "POST" : "GET", "PATH_INFO" => path, "REMOTE_ADDR" => "127.0.0.1",
      "HTTP_HOST" => "localhost:8080", "CONTENT_TYPE" => "application/json",
      "rack.input" => StringIO.new(text.b), "rack.errors" => log }.merge(more).compact
  end

  def request(...)
    status, headers, body = app.call(rack_env(...))
    Answer.new(status, headers, body.to_enum.to_a.join)
  ensure
    body.close if body.respond_to?(:close)
  end

  def chat(**fields) = request("/v1/chat/completions", ASK.merge(fields))

  def assert_failure(status, phrase, answer, **fields)
    assert_equal [status, "application/json"], [answer.status, answer.headers["content-type"]],
                 answer.text
    error = answer.json.fetch("error")
    assert_equal %w[code message param type], error.keys.sort
    assert_includes error["message"], phrase
    fields.each { |name, value| assert_equal value, error[name.name] }
  end

  def wait_until = Timeout.timeout(60) { sleep 0.005 until yield }

  # From now on, a reply stands still after its first text.
  def stall(model)
    model.define_singleton_method(:chat) do |messages, **options, &block|
      super(messages, **options, ignore_eos: true, max_tokens: nil) do |text|
        block&.call(text)
        sleep
      end
    end
  end

  # The tiny model calls nothing of its own will, so its reply is given calls.
  def script_calls(text = "")
    llm.define_singleton_method(:chat) do |messages, **options, &block|
      reply = super(messages, **options)
      block&.call(text) unless text.empty?
      changes = options[:tools] ? { text:, tool_calls: CALLS, finish_reason: :tool_calls } : {}
      Tannin::LLM::Reply.new(**reply.to_h, **changes)
    end
  end

  # The tiny model, with a template that shows what it was given by refusing it.
  def template_inputs
    Dir.mktmpdir do |folder|
      FileUtils.cp_r("#{LLAMA}/.", folder)
      seen = "[messages, tools, mood | default(0)] | tojson"
      File.write("#{folder}/chat_template.jinja", "{{ raise_exception('<' ~ (#{seen}) ~ '>') }}")
      @app = Tannin::Server.new({ llm: folder })
      JSON.parse(yield.json.dig("error", "message")[/<(.*)>/m, 1])
    end
  end

  def need_puma
    skip "Puma is not installed for this Ruby" if Gem::Specification.find_all_by_name("puma").empty?
  end

  # Runs `tannin serve` for the block, which gets its base URL. Gives all that it wrote.
  def serving(*arguments, env: {})
    need_puma
    command = [*COMMAND, "serve", *arguments, "--port", "0"]
    Open3.popen2e(NO_KEY.merge(env), *command) do |_, output, process|
      line = Timeout.timeout(600) { output.gets }
      yield line[%r{http://127\.0\.0\.1:\d+/v1$}] || flunk(line + output.read)
      Process.kill(:TERM, process.pid)
      (line + Timeout.timeout(60) { output.read }).tap { assert_predicate process.value, :success? }
    ensure
      Process.kill(:KILL, process.pid) if process.alive?
    end
  end
end
