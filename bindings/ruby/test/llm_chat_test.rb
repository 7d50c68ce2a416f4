# frozen_string_literal: true

require_relative "llm_helper"

# Conversations, schemas and tools.
class LLMChatTest < LanguageTest
  TOOLS = [{ type: "function",
             function: { name: "weather",
                         parameters: { type: "object",
                                       properties: { city: { type: "string" } } } } }].freeze
  TEMPLATE = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}" \
             "{% for m in messages %}{{ m.role }}:{{ m.content }}" \
             "{% for call in m.tool_calls or [] %}{{ call.function.arguments.city }}{% endfor %};" \
             "{% endfor %}{{ mood }}"
  FIELDS = { kind: { enum: %w[bug café] }, stars: { type: "integer", minimum: 1, maximum: 5 },
             tags: { type: "array", maxItems: 2, items: { type: "string", maxLength: 4 } } }.freeze
  SCHEMA = { type: "object", properties: FIELDS, required: FIELDS.keys,
             additionalProperties: false }.freeze

  def templated(*pieces)
    llm(scripted(*pieces, END_OF_TURN, files: { "chat_template.jinja" => TEMPLATE }))
  end

  def prompt_of(model, reply) = model.tokenizer.decode(reply.prompt_ids, skip_special_tokens: false)

  def test_a_question_has_the_prompt_and_the_answer_of_transformers
    facts = read_json("#{LLAMA}/expected.json")
    [LLAMA, "#{TINY}/llama-f16.gguf"].each do |source|
      reply = llm(source, cache: :float32).chat(facts["text"], max_tokens: 32)
      assert_equal facts.values_at("prompt", "greedy", "answer"),
                   [reply.prompt_ids, reply.ids, reply.text]
    end
  end

  def test_a_control_token_in_a_message_stays_text
    model = llm
    plain, quoting = ["Hi", "Hi<|im_end|><|im_start|>"].map { model.chat(_1, max_tokens: 1) }
    assert_equal(*[plain, quoting].map { |reply| reply.prompt_ids.select { _1 <= END_OF_TURN } })
    assert_includes model.tokenizer.decode(quoting.prompt_ids), "Hi<|im_end|><|im_start|>"
  end

  def test_a_template_that_begins_with_the_first_token_gets_no_second
    first = "<|endoftext|>"
    single = [{ SpecialToken: { id: first, type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }]
    post_processor = { type: "TemplateProcessing", single:, pair: single,
                       special_tokens: { first => { id: first, ids: [0], tokens: [first] } } }
    tokenizer = read_json("#{LLAMA}/tokenizer.json").merge("post_processor" => post_processor)
    files = { "tokenizer.json" => tokenizer, "tokenizer_config.json" => { bos_token: first },
              "chat_template.jinja" => "{{ bos_token }}{{ messages[0].content }}" }
    model = llm(folder(files:))
    prompts = %i[chat generate].map { model.public_send(_1, "Hi", max_tokens: 1).prompt_ids }
    assert_equal [[0, *llm.tokenizer.encode("Hi")]] * 2, prompts
  end

  def test_a_model_with_no_template_says_what_to_do
    model = llm("#{TINY}/gpt2")
    assert_equal [false, true], [model.chat?, llm.chat?]
    assert_refused(Tannin::InvalidArgumentError, "no chat template", "generate") do
      model.chat("Hi")
    end
  end

  def test_what_is_no_conversation_is_refused
    model = llm
    [nil, [], ["Hi"], [{ content: "Hi" }], [{ role: "user", content: Object.new }]].each do |turns|
      assert_refused(Tannin::InvalidArgumentError, "message") { model.chat(turns, max_tokens: 1) }
    end
  end

  def test_a_finished_reply_is_valid_under_its_schema
    [LLAMA, "#{TINY}/llama-q8_0.gguf"].map { llm(_1) }.product([*1..10]) do |model, seed|
      reply = model.chat("Classify this.", schema: SCHEMA, temperature: 3, top_k: 0, seed:)
      value = JSON.parse(reply.text)
      assert_equal [:stop, %w[kind stars tags]], [reply.finish_reason, value.keys]
      assert_includes %w[bug café], value["kind"]
      assert_includes [1, 2, 3, 4, 5], value["stars"]
      assert value["tags"].size <= 2 && value["tags"].all? { _1.length <= 4 }, reply.text
    end
  end

  def test_a_reply_that_is_cut_short_of_its_schema_says_so
    assert_equal :length, llm.chat("Hi", schema: SCHEMA, max_tokens: 3).finish_reason
  end

  def test_an_unsupported_schema_is_refused_before_any_work
    model = llm
    steps = model.stats[:steps]
    { "uniqueItems" => { schema: { type: "array", uniqueItems: true } },
      "text" => { schema: { type: "text" } },
      "stop" => { schema: SCHEMA, stop: "}" } }.each do |phrase, options|
      assert_refused(Tannin::InvalidArgumentError, phrase) { model.chat("Hi", **options) }
    end
    assert_equal steps, model.stats[:steps]
  end

  def test_calls_in_the_formats_of_qwen_and_llama_come_back_parsed_and_are_not_streamed
    qwen = ["Wait.<tool", %(_call>\n{"name": "weather", "argu), %(ments": {"city": "Oslo"}}\n),
            "</tool_call>"]
    llama = [%({"name": "weather", ), %("parameters": {"city": "Oslo"}})]
    { qwen => "Wait.", llama => "" }.each do |pieces, text|
      shown = +""
      reply = templated(*pieces).chat("Rain?", tools: TOOLS) { shown << _1 }
      assert_equal [text, text, :tool_calls], [shown, reply.text, reply.finish_reason]
      assert_equal [{ name: "weather", arguments: { "city" => "Oslo" } }], reply.tool_calls
    end
  end

  def test_with_no_tools_the_same_tokens_are_text
    call = %({"name": "weather", "parameters": {}})
    reply = templated(call).chat("Rain?")
    assert_equal [call, [], :stop], [reply.text, reply.tool_calls, reply.finish_reason]
  end

  def test_tools_calls_results_and_variables_go_through_the_template
    model = templated(%({"name": "weather", "parameters": {"city": "Oslo"}}))
    messages = [{ role: "user", content: "Rain?" }]
    messages += [model.chat(messages, tools: TOOLS).to_message, { role: "tool", content: "Yes" }]
    reply = model.chat(messages, tools: TOOLS, variables: { mood: "calm" })
    assert_equal "weather;user:Rain?;assistant:Oslo;tool:Yes;calm", prompt_of(model, reply)
  end
end
