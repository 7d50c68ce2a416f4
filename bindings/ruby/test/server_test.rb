# frozen_string_literal: true

require_relative "server_helper"

# The server's three endpoints, through Rack's interface.
class ServerTest < ServerTestCase
  def sentences = JSON.parse(File.read("#{BERT}/expected.json", encoding: "UTF-8"))["sentences"]

  def embeddings(**fields) = request("/v1/embeddings", { model: "embed", input: "Oak", **fields })

  def vectors(...) = embeddings(...).json["data"].map { _1["embedding"] }

  def content(...) = chat(...).choice.dig("message", "content")

  def test_a_completion_is_that_of_transformers
    first, second = Array.new(2) { chat.json }
    assert_equal %w[chat.completion llm], first.values_at("object", "model")
    assert_equal [{ "index" => 0, "logprobs" => nil, "finish_reason" => "length",
                    "message" => { "role" => "assistant", "content" => FACTS["answer"],
                                   "refusal" => nil } }], first["choices"]
    read, written = FACTS.values_at("prompt", "greedy").map(&:size)
    assert_equal({ "prompt_tokens" => read, "completion_tokens" => written,
                   "total_tokens" => read + written,
                   "prompt_tokens_details" => { "cached_tokens" => 0 } }, first["usage"])
    assert_operator second.dig("usage", "prompt_tokens_details", "cached_tokens"), :>, read / 2
    refute_equal first["id"], second["id"]
  end

  def test_a_stream_has_the_same_text_and_its_usage_on_request
    answer = chat(stream: true, stream_options: { include_usage: true })
    assert_match %r{\Atext/event-stream}, answer.headers["content-type"]
    assert_equal [FACTS["answer"], "assistant", "[DONE]"],
                 [answer.streamed, answer.deltas.first["role"], answer.events.last]
    *middle, finish, usage = answer.chunks
    assert_operator middle.size, :>, 10
    assert_equal [nil], middle.map { _1.dig("choices", 0, "finish_reason") }.uniq
    assert_equal "length", finish.dig("choices", 0, "finish_reason")
    assert_equal [[], 32], [usage["choices"], usage.dig("usage", "completion_tokens")]
    assert_equal 1, answer.chunks.uniq { _1.values_at("id", "object", "created") }.size
    assert_empty(chat(stream: true).chunks.select { _1.key?("usage") })
  end

  def test_the_sampling_parameters_reach_the_model
    hot = { temperature: 5, seed: 7 }
    assert_equal llm.chat(ASK[:messages], max_tokens: 32, **hot).text, content(**hot)
    refute_equal content(**hot), content(**hot, seed: 8)
    refute_equal content(**hot), content(**hot, top_k: -1)
    refute_equal FACTS["answer"], content(repetition_penalty: 5)
    [{ top_k: 1 }, { top_p: 0 }, { min_p: 1 }, { temperature: 0 }].each do |greedy|
      assert_equal FACTS["answer"], content(**hot, **greedy)
    end
    assert_equal 3, chat(max_completion_tokens: 3).json.dig("usage", "completion_tokens")
  end

  def test_a_stop_string_ends_the_reply
    before = FACTS["answer"].split(" in").first
    assert_equal [before] * 2, [content(stop: " in"), chat(stop: [" in"], stream: true).streamed]
    silent = chat(stop: FACTS["answer"][0], stream: true)
    assert_equal ["", "stop"],
                 [silent.streamed, silent.chunks.last.dig("choices", 0, "finish_reason")]
  end

  def test_a_developer_is_the_system_and_text_may_come_in_parts
    plain = [{ role: "system", content: "Rhyme." }, *ASK[:messages]]
    modern = [{ role: "developer", content: [{ type: "text", text: "Rhyme." }] }, *ASK[:messages]]
    assert_equal llm.chat(plain, max_tokens: 32).text, content(messages: modern)
  end

  def test_a_response_format_constrains_the_reply
    schema = { type: "object", properties: { size: { enum: %w[S M] } }, required: %w[size],
               additionalProperties: false, strict: true }
    format = { type: "json_schema", json_schema: { name: "shirt", schema:, strict: true } }
    assert_includes [{ "size" => "S" }, { "size" => "M" }],
                    JSON.parse(content(response_format: format, max_tokens: 500))
    assert_match(/\A\s*\{/, content(response_format: { type: "json_object" }))
    assert_equal FACTS["answer"], content(response_format: { type: "text" })
  end

  def test_a_parameter_that_is_lacking_is_refused_by_name_unless_it_changes_nothing
    lacking = { n: 2, logprobs: true, top_logprobs: 3, logit_bias: { "5" => 1 }, functions: [],
                frequency_penalty: 0.5, presence_penalty: -1, modalities: %w[audio], temprature: 1 }
    lacking.transform_keys(&:name).each do |param, value|
      assert_failure 400, param, chat(param => value), param:, code: "unsupported_parameter"
    end
    neutral = { n: 1, logprobs: false, logit_bias: {}, frequency_penalty: 0.0, presence_penalty: 0,
                user: "me", store: false, audio: nil, stop: nil, tools: [] }
    assert_equal FACTS["answer"], content(**neutral)
  end

  def test_an_error_before_the_first_token_has_its_status_even_in_a_stream
    odd = { type: "json_schema", json_schema: { schema: { not: {} } } }
    long = [{ role: "user", content: "1" * 3000 }]
    picture = [{ role: "user", content: [{ type: "image_url", image_url: { url: "data:," } }] }]
    [false, true].each do |stream|
      assert_failure 400, '"not"', chat(stream:, response_format: odd)
      assert_failure 400, "2048", chat(stream:, messages: long), code: "context_length_exceeded"
      assert_failure 400, "top_p", chat(stream:, top_p: 2), type: "invalid_request_error"
      assert_failure 400, "messages[0]", chat(stream:, messages: picture)
    end
  end

  def test_a_value_of_the_wrong_kind_is_refused_with_its_place
    { "model" => { model: nil }, "temperature" => { temperature: "1" }, "stream" => { stream: 1 },
      "messages" => { messages: "Hi" }, "messages[0]" => { messages: ["Hi"] },
      "messages[0].role" => { messages: [{ role: "user\n", content: "" }] },
      "response_format.type" => { response_format: { type: "xml" } },
      "response_format.json_schema.schema" => { response_format: { type: "json_schema" } } }
      .each { |param, fields| assert_failure(400, param, chat(**fields), param:) }
    assert_failure 400, "messages", chat(messages: [])
    assert_failure 400, "max_tokens", chat(max_tokens: 10**30)
  end

  def test_a_full_queue_is_refused_at_once
    @llm = Tannin::LLM.from_pretrained(LLAMA, queue: 0)
    stall(llm)
    bodies = Array.new(16) { app.call(rack_env("/v1/chat/completions", ASK.merge(stream: true))) }
    assert_equal [200], bodies.map(&:first).uniq
    [false, true].each { assert_failure 503, "queue", chat(stream: _1), type: "server_error" }
    assert_equal "1", chat.headers["retry-after"]
    bodies.each { _1.last.close }
    assert_equal 0, llm.stats[:running]
    assert_empty log.string
  end

  def test_a_stream_that_cannot_be_written_stops_its_work
    stall(llm)
    body = app.call(rack_env("/v1/chat/completions", ASK.merge(stream: true))).last
    assert_raises(Errno::EPIPE) { body.each { raise Errno::EPIPE if _1.include?("assistant") } }
    assert_equal 1, llm.stats[:running]
    body.close
    assert_equal 0, llm.stats[:running]
  end

  def test_a_fault_is_logged_without_the_prompt
    llm.define_singleton_method(:chat) do |messages, &block|
      block&.call("So far")
      raise KeyError, messages.inspect
    end
    assert_failure 500, "log", chat(max_tokens: nil), type: "server_error"
    cut = chat(max_tokens: nil, stream: true)
    assert_equal ["So far", "server_error"], [cut.streamed, cut.chunks.last.dig("error", "type")]
    refute_includes cut.events, "[DONE]"
    assert_equal 2, log.string.scan("KeyError").size
    refute_includes log.string + cut.text, "sunset"
  end

  def test_embeddings_are_those_of_transformers_in_either_encoding
    floats = vectors(input: sentences)
    expected = Tannin.load("#{BERT}/expected.npy").values.first.to_a
    assert_close expected, Tannin.tensor(floats.map { unit(_1) })
    packed = vectors(input: sentences, encoding_format: "base64")
    assert_equal(floats, packed.map { _1.unpack1("m0").unpack("e*") })
    assert_equal floats.first(1), vectors(input: sentences.first, dimensions: 16)
    assert_close [unit(floats[0].first(4))],
                 Tannin.tensor(vectors(input: sentences[0], dimensions: 4))
  end

  def unit(vector) = vector.map { |value| value / Math.sqrt(vector.sum { _1 * _1 }) }

  def test_embeddings_are_numbered_and_counted
    answer = embeddings(input: ["a b", ""]).json
    assert_equal([0, 1], answer["data"].map { _1["index"] })
    # Each text has [CLS] and [SEP].
    assert_equal({ "prompt_tokens" => 6, "total_tokens" => 6 }, answer["usage"])
  end

  def test_a_wrong_request_for_embeddings_names_its_field
    [{ input: [] }, { input: [[1, 2]] }, { input: nil }, { input: [""] * 2049 }, { dimensions: 17 },
     { dimensions: 0 }, { encoding_format: "int8" }, { normalize: true }].each do |fields|
      param = fields.keys.first.name
      assert_failure(400, param, embeddings(**fields), param:)
    end
  end

  def test_sources_are_told_apart_and_known_by_name
    gguf = "#{LLAMA}-q8_0.gguf"
    @app = Tannin::Server.new([LLAMA, Pathname(BERT), gguf], context: 100)
    assert_equal([LLAMA, BERT, gguf], request("/v1/models").json["data"].map { _1["id"] })
    assert_equal FACTS["answer"], content(model: LLAMA)
    assert_equal 100, chat(model: gguf, max_tokens: nil).json.dig("usage", "total_tokens")
    assert_equal 16, vectors(model: BERT).first.size
    [BERT, BERT.gsub("/", "%2F")].each { assert_equal BERT, request("/v1/models/#{_1}").json["id"] }
    assert_equal "#<Tannin::Server #{LLAMA}, #{BERT}>", Tannin::Server.new([llm, embed]).inspect
  end

  def test_a_language_model_is_known_whatever_its_class_is_called
    Dir.mktmpdir do |folder|
      gemma = Dir["#{__dir__}/fixtures/decoders/gemma3_multimodal/*"]
      FileUtils.cp(gemma + Dir["#{LLAMA}/{tokenizer,chat}*"], folder)
      @app = Tannin::Server.new([folder])
      assert_failure 400, "/v1/chat/completions", embeddings(model: folder)
    end
  end

  def test_a_request_can_name_only_what_was_loaded
    [chat(model: LLAMA), embeddings(model: BERT), request("/v1/models/%FF")].each do |answer|
      assert_failure 404, "llm, embed", answer, code: "model_not_found"
    end
    assert_failure 400, "/v1/embeddings", chat(model: "embed")
    assert_failure 400, "/v1/chat/completions", embeddings(model: "llm")
  end

  def test_what_cannot_be_served_is_refused_at_the_start
    { [] => "at least one", [llm, LLAMA] => "two models", [5] => "Integer",
      [LLAMA.sub(/llama\z/, "gpt2")] => "no chat template" }.each do |models, phrase|
      assert_refused(Tannin::InvalidArgumentError, phrase) { Tannin::Server.new(models) }
    end
    assert_refused(Tannin::InvalidArgumentError, "in braces") { Tannin::Server.new("chat" => llm) }
  end

  def test_paths_and_methods
    assert_equal [200, 200], %w[/models /v1/models/].map { request(_1).status }
    assert_failure 404, "/v1/chat/completions", request("/v1/completions", {})
    assert_failure 405, "POST", request("/v1/embeddings")
    assert_equal "GET, HEAD", request("/v1/models", {}).headers["allow"]
    head = request("/v1/models", nil, "REQUEST_METHOD" => "HEAD")
    assert_equal [200, ""], [head.status, head.text]
  end

  def test_a_mounted_stream_passes_racks_lint_and_is_not_buffered_for_an_etag
    skip "Rack is not installed for this Ruby" if Gem::Specification.find_all_by_name("rack").empty?
    %w[rack rack/mock].each { require _1 }
    stack = Rack::Lint.new(Rack::ETag.new(Rack::URLMap.new("/ai" => app)))
    ask = lambda do |stream|
      options = { method: "POST", input: JSON.generate(ASK.merge(stream:)) }
      env = Rack::MockRequest.env_for("http://localhost/ai/v1/chat/completions", options)
      stack.call(env.merge("CONTENT_TYPE" => "application/json"))
    end
    assert_includes ask.call(false).last.to_enum.to_a.join, "chat.completion"
    stall(llm)
    status, _, body = Timeout.timeout(60) { ask.call(true) }
    assert_equal [200, true], [status, body.to_enum.first.include?("assistant")]
    body.close
    assert_equal 0, llm.stats[:running]
  end
end
