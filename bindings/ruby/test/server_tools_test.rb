# frozen_string_literal: true

require_relative "server_helper"

# Tools in the server's chat completions.
class ServerToolsTest < ServerTestCase
  def pairs(calls) = calls.map { _1["function"].values_at("name", "arguments") }

  def shown(**fields) = template_inputs { chat(**fields) }

  def calls(...) = pairs(chat(...).choice.dig("message", "tool_calls"))

  def test_the_calls_of_a_reply_have_openais_shape
    script_calls
    choice = chat(tools: TOOLS).choice
    assert_equal ["tool_calls", nil], [choice["finish_reason"], choice.dig("message", "content")]
    made = choice.dig("message", "tool_calls")
    assert_equal [VALID.values_at(0, 2), 2], [pairs(made), made.uniq { _1["id"] }.size]
    assert_equal VALID.first(1), calls(tools: TOOLS, parallel_tool_calls: false)
    assert_equal FACTS["answer"],
                 chat(tools: TOOLS, tool_choice: "none").choice.dig("message", "content")

    streamed = chat(tools: TOOLS, tool_choice: "auto", stream: true)
    parts = streamed.deltas.flat_map { _1.fetch("tool_calls", []) }
    assert_equal [VALID.values_at(0, 2), [0, 1]], [pairs(parts), parts.map { _1["index"] }]
    assert_equal "tool_calls", streamed.chunks.last.dig("choices", 0, "finish_reason")
  end

  def test_tools_calls_and_results_reach_the_template
    call = { id: "a1", type: "function", function: { name: "paint", arguments: VALID[0][1] } }
    turns = [{ role: "assistant", content: nil, tool_calls: [call] },
             { role: "tool", tool_call_id: "a1", content: "Done" }]
    messages, tools, mood = shown(messages: turns, tools: TOOLS.last(1),
                                  chat_template_kwargs: { mood: "calm" })
    assert_equal({ "color" => "red" }, messages.dig(0, "tool_calls", 0, "function", "arguments"))
    assert_equal %w[a1 Done], messages[1].values_at("tool_call_id", "content")
    assert_equal %w[rest calm], [tools.dig(0, "function", "name"), mood]
  end

  def test_a_required_call_is_valid_from_any_model
    made = Array.new(12) do |seed|
      calls(tools: TOOLS, tool_choice: "required", temperature: 50, seed:, max_tokens: 500).first
    end
    assert_empty made - VALID
    assert_equal %w[paint rest], made.map(&:first).uniq.sort
  end

  def test_a_named_call_is_streamed_as_a_call_and_not_as_text
    named = { tools: TOOLS, tool_choice: { type: "function", function: { name: "rest" } } }
    answer = chat(**named, stream: true, max_tokens: 500)
    assert_equal ["", VALID.last(1)], [answer.streamed, pairs(answer.deltas[1]["tool_calls"])]
    assert_equal "tool_calls", answer.chunks.last.dig("choices", 0, "finish_reason")
    cut = chat(**named, max_tokens: 2).choice
    assert_equal ["length", nil], [cut["finish_reason"], cut.dig("message", "tool_calls")]
  end

  def test_the_model_is_told_of_the_functions_of_a_required_call
    turns = [{ role: "system", content: "Rhyme." }, { role: "user", content: "Hi" }]
    tools = [{ type: "function", function: PAINT.except(:parameters) }]
    messages, = shown(messages: turns, tools:, tool_choice: "required")
    assert_match(/\ARhyme\..*Paints the wall/m, messages.first["content"])
    assert_equal 2, messages.size
  end

  def test_a_choice_that_cannot_be_met_is_refused
    other = { type: "function", function: { name: "sing" } }
    assert_failure 400, "paint, rest", chat(tools: TOOLS, tool_choice: other)
    assert_failure 400, "give tools", chat(tool_choice: "required"), param: "tool_choice"
    assert_failure 400, "tool_choice", chat(tools: TOOLS, tool_choice: "any")
    assert_failure 400, "tools[0].type", chat(tools: [{ type: "custom" }])
    assert_failure 400, "response_format",
                   chat(tools: TOOLS, response_format: { type: "json_object" })
  end
end
