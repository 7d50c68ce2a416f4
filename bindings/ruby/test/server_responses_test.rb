# frozen_string_literal: true

require_relative "server_helper"

# OpenAI's Responses API.
class ServerResponsesTest < ServerTestCase
  FLAT = TOOLS.map { { type: "function", **_1[:function] } }.freeze
  MESSAGE_EVENTS = %w[output_item.added content_part.added output_text.delta output_text.done
                      content_part.done output_item.done].freeze
  CALL_EVENTS = %w[output_item.added function_call_arguments.delta function_call_arguments.done
                   output_item.done].freeze

  def respond(**fields) = request("/v1/responses", INPUT.merge(fields))

  def text(response) = response.dig("output", 0, "content", 0, "text")

  def pairs(items) = items.map { _1.values_at("name", "arguments") }

  # The events of a stream, each of which must have its type as its name, and the next number.
  def events(**fields)
    respond(stream: true, **fields).text.split("\n\n").map.with_index do |frame, number|
      name, data = frame.match(/\Aevent: (.+)\ndata: (.+)\z/).captures
      JSON.parse(data).tap { assert_equal [name, number], _1.values_at("type", "sequence_number") }
    end
  end

  def kinds(events) = events.chunk { _1["type"].delete_prefix("response.") }.map(&:first)

  def done_items(events) = events.filter_map { _1["item"] if _1["type"].end_with?(".done") }

  def test_a_response_has_the_answer_of_transformers_and_the_counts_of_a_chat_completion
    counts = chat.json["usage"].values_at("prompt_tokens", "completion_tokens", "total_tokens")
    response = respond(metadata: { ticket: "7" }).json
    assert_equal FACTS["answer"], text(response)
    assert_equal ["response", "llm", "incomplete", { "reason" => "max_output_tokens" }, false],
                 response.values_at("object", "model", "status", "incomplete_details", "store")
    assert_equal({ "ticket" => "7" }, response["metadata"])
    assert_equal counts,
                 response["usage"].values_at("input_tokens", "output_tokens", "total_tokens")
    assert_operator response.dig("usage", "input_tokens_details", "cached_tokens"), :>, 0
  end

  def test_sampling_is_that_of_a_chat_completion
    settings = { temperature: 3, top_p: 0.9, seed: 5 }
    expected = chat(**settings).choice.dig("message", "content")
    refute_equal FACTS["answer"], expected
    assert_equal expected, text(respond(**settings).json)
  end

  def test_a_stream_builds_the_response_that_it_ends_with
    all = events
    assert_equal ["created", "in_progress", *MESSAGE_EVENTS, "incomplete"], kinds(all)
    response = all.last["response"]
    assert_equal [FACTS["answer"]] * 2, [all.map { _1["delta"] }.join, text(response)]
    assert_equal response["output"], done_items(all)
    assert_equal [response.dig("output", 0, "id")], all.filter_map { _1["item_id"] }.uniq
    assert_equal [response["id"]], all.filter_map { _1.dig("response", "id") }.uniq
  end

  def test_an_empty_reply_is_a_message_too
    all = events(stop: FACTS["answer"][0])
    assert_equal [*MESSAGE_EVENTS - %w[output_text.delta], "completed"], kinds(all).drop(2)
    assert_equal "", text(all.last["response"])
  end

  def test_a_format_constrains_the_text
    format = { type: "json_schema", name: "paint", strict: true, schema: PAINT[:parameters] }
    response = respond(text: { format: }, max_output_tokens: 500).json
    assert_equal ["completed", nil], response.values_at("status", "incomplete_details")
    assert_includes %w[red blue], JSON.parse(text(response)).fetch("color")
    assert_match(/\A\s*\{/, text(respond(text: { format: { type: "json_object" } }).json))
  end

  def test_instructions_items_and_tools_reach_the_template_as_those_of_a_chat_completion_do
    made = { a1: { name: "paint", arguments: VALID[0][1] }, a2: { name: "rest", arguments: "{}" } }
    parts = ["Be ", "kind."].map { { type: "input_text", text: _1 } }
    items = [{ role: "developer", content: parts },
             { role: "user", content: "Go" }, { type: "reasoning", summary: [] },
             { type: "message", role: "assistant", id: "msg_1", status: "completed",
               content: [{ type: "output_text", text: "Yes", annotations: [] }] },
             *made.map { |call_id, function| { type: "function_call", call_id:, **function } },
             { type: "function_call_output", call_id: "a1", output: "Done" },
             { type: "function_call", call_id: "a2", name: "rest", arguments: "{}" }]
    calls = made.map { |id, function| { id:, type: "function", function: } }
    messages = [{ role: "system", content: "Rhyme." }, { role: "system", content: "Be kind." },
                { role: "user", content: "Go" },
                { role: "assistant", content: "Yes", tool_calls: calls },
                { role: "tool", tool_call_id: "a1", content: "Done" },
                { role: "assistant", tool_calls: calls.last(1) }]
    expected = template_inputs { chat(messages:, tools: TOOLS.last(1)) }
    assert_equal 6, expected.first.size
    given = template_inputs { respond(instructions: "Rhyme.", input: items, tools: FLAT.last(1)) }
    assert_equal expected, given
  end

  def test_calls_are_items_and_follow_any_text
    script_calls
    output = respond(tools: FLAT).json["output"]
    assert_equal [VALID.values_at(0, 2), 2], [pairs(output), output.uniq { _1["call_id"] }.size]
    assert_equal 1, respond(tools: FLAT, parallel_tool_calls: false).json["output"].size

    @llm = @app = nil
    script_calls("\n")
    all = events(tools: FLAT)
    assert_equal [*MESSAGE_EVENTS, *CALL_EVENTS * 2, "completed"], kinds(all).drop(2)
    assert_equal [0, 1, 2], all.filter_map { _1["output_index"] }.uniq
    assert_equal ["\n", VALID[0][1], "{}"], all.filter_map { _1["delta"] }
    assert_equal all.last.dig("response", "output"), done_items(all)
  end

  def test_a_named_call_is_not_streamed_as_text
    named = { tools: FLAT, tool_choice: { type: "function", name: "rest" } }
    all = events(**named, max_output_tokens: 500)
    assert_equal [*CALL_EVENTS, "completed"], kinds(all).drop(2)
    assert_equal VALID.last(1), pairs(done_items(all))
    assert_equal ["incomplete", []],
                 respond(**named, max_output_tokens: 2).json.values_at("status", "output")
  end

  def test_whatever_needs_a_store_is_refused_with_the_cure
    { "previous_response_id" => { previous_response_id: "resp_1" },
      "conversation" => { conversation: "conv_1" }, "prompt" => { prompt: { id: "pmpt_1" } },
      "input[0].id" => { input: [{ type: "item_reference", id: "msg_1" }] } }.each do |param, more|
      assert_failure 400, "whole conversation", respond(**more), param:,
                                                                 code: "unsupported_parameter"
    end
    assert_failure 404, "stores nothing", request("/v1/responses/resp_1")
  end

  def test_a_wrong_or_unsupported_field_is_refused_by_name_unless_it_changes_nothing
    picture = [{ role: "user", content: [{ type: "input_image", image_url: "data:," }] }]
    [["input", { input: nil }], ["input", { input: [] }], ["input[0]", { input: ["Hi"] }],
     ["input[0].content[0].type", { input: picture }], ["background", { background: true }],
     ["input[0].call_id", { input: [{ type: "function_call_output", output: "" }] }],
     ["tools[0].type", { tools: [{ type: "web_search" }] }], ["tools[0].name", { tools: TOOLS }],
     ["text.format", { tools: FLAT, text: { format: { type: "json_object" } } }],
     ["text.format.schema", { text: { format: { type: "json_schema" } } }],
     ["text.verbosity", { text: { verbosity: "low" } }], ["truncation", { truncation: "auto" }],
     ["reasoning", { reasoning: { effort: "high" } }], ["max_tokens", { max_tokens: 5 }],
     ["include", { include: %w[message.output_text.logprobs] }]].each do |param, fields|
      assert_failure 400, param, respond(**fields), param:
    end
    neutral = { store: true, background: false, truncation: "disabled", previous_response_id: nil,
                include: %w[reasoning.encrypted_content], text: { verbosity: "medium" } }
    assert_equal FACTS["answer"], text(respond(**neutral).json)
  end

  def test_a_field_that_could_not_be_repeated_is_refused_before_any_work
    body = JSON.generate(INPUT).sub("{", '{"metadata": {"a": "\udc00"}, "stream": true,')
    steps = llm.stats[:steps]
    assert_failure 400, "UTF-8", request("/v1/responses", body)
    assert_equal steps, llm.stats[:steps]
  end

  def test_the_guards_and_limits_are_those_of_the_other_endpoints
    assert_failure 403, "key", request("/v1/responses", INPUT, "HTTP_HOST" => "a.example")
    assert_failure 415, "json", request("/v1/responses", INPUT, "CONTENT_TYPE" => "text/plain")
    assert_failure 413, "limit", respond(input: "a" * Tannin::Server::MAX_BODY_BYTES)
    assert_failure 404, "llm, embed", respond(model: LLAMA), code: "model_not_found"
    assert_failure 400, "2048", respond(input: "1" * 3000, stream: true),
                   code: "context_length_exceeded"
  end

  def test_a_fault_ends_a_stream_with_a_failed_response_and_without_the_prompt
    llm.define_singleton_method(:chat) do |messages, **, &block|
      block.call("So far")
      raise KeyError, messages.inspect
    end
    all = events
    assert_equal %w[output_text.delta failed], kinds(all).last(2)
    assert_equal "server_error", all.last.dig("response", "error", "code")
    assert_includes log.string, "KeyError"
    refute_includes log.string + all.inspect, "sunset"
  end
end
