# frozen_string_literal: true

require_relative "models_helper"

# The files beside a model's weights that change its answers: each is followed, or refused.
class ModelSettingsTest < TanninTest
  include ModelAssertions

  SENTENCES = ["the cat", "a dog sat on the mat all day"].freeze
  TURNS = "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\\n' + " \
          "message['content'] + '<|im_end|>' + '\\n'}}{% endfor %}"
  OPENING = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"

  # Yields a tiny model with these files added.
  def with_files(model, files)
    Dir.mktmpdir do |folder|
      FileUtils.cp(Dir["#{TINY}/#{model}/*"], folder)
      FileUtils.mkdir("#{folder}/1_Pooling")
      files.each { |name, value| File.write("#{folder}/#{name}", JSON.generate(value)) }
      yield Checkpoint.open(folder)
    end
  end

  def pooled(settings, kinds = %w[Transformer Pooling Normalize], &)
    modules = kinds.map { { type: "sentence_transformers.models.#{_1}", path: "1_#{_1}" } }
    with_files("bert", { "modules.json" => modules, "1_Pooling/config.json" => settings }, &)
  end

  def prompt(template)
    with_files("gpt2", { "tokenizer_config.json" => { chat_template: template } }) do |checkpoint|
      Chat.for(checkpoint).prompt("Hi")
    end
  end

  # The first token's hidden state, scaled to length 1.
  def first_token(checkpoint, sentence)
    ids = checkpoint.tokenizer.encode(sentence)
    inputs = [[ids], [ids.size]].map { Tannin.tensor(_1, dtype: :int32) }
    row = Bert.new(checkpoint).hidden(*inputs).to_a.dig(0, 0)
    row.map { |value| value / Math.sqrt(row.sum { _1**2 }) }
  end

  def test_mean_pooling_is_read_in_either_form
    [{ pooling_mode_mean_tokens: true, pooling_mode_cls_token: false, include_prompt: true },
     { pooling_mode: "mean" }].each { |file| pooled(file) { assert_embeds _1, "#{TINY}/bert" } }
  end

  def test_cls_pooling_takes_the_first_token
    [{ pooling_mode_cls_token: true }, { pooling_mode: "cls" }].each do |file|
      pooled(file) do |checkpoint|
        expected = SENTENCES.map { first_token(checkpoint, _1) }
        assert_close expected, Embedder.new(checkpoint).call(SENTENCES)
      end
    end
  end

  def test_any_other_pooling_or_a_further_layer_is_refused
    [[{ pooling_mode_max_tokens: true }], [{ pooling_mode: %w[cls mean] }], [{}],
     [{ pooling_mode_cls_token: true, pooling_mode_mean_tokens: true }],
     [{ pooling_mode: "mean" }, %w[Transformer Pooling Dense]]].each do |arguments|
      error = assert_raises(Checkpoint::Unusable) { pooled(*arguments) { Embedder.new(_1) } }
      assert_includes error.message, "cover"
    end
  end

  def test_a_sentence_is_cut_at_the_length_that_the_model_gives
    with_files("bert", { "sentence_bert_config.json" => { max_seq_length: 3 } }) do |checkpoint|
      embedder = Embedder.new(checkpoint)
      ids = checkpoint.tokenizer.encode(SENTENCES.last)
      assert_close embedder.batch([ids.values_at(0, 1, -1)]), embedder.call([SENTENCES.last])
    end
  end

  def test_a_system_message_that_the_template_only_passes_on_is_no_default
    passed = "{% if messages[0]['role'] == 'system' %}" \
             "{{ '<|im_start|>system\\n' + messages[0]['content'] + '<|im_end|>\\n' }}{% endif %}"
    ["", passed].each do |start|
      assert_equal "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
                   prompt(start + TURNS + OPENING)
    end
  end

  def test_a_template_that_writes_anything_else_is_refused
    chatml = TURNS + OPENING
    ["[INST] {{ messages[0].content }} [/INST]", "{{ bos_token }}#{chatml}", "#{chatml}<think>",
     "{% set system = 'Be kind.' %}#{chatml}", chatml.sub(" + '\\n'}}", "}}"),
     chatml.sub("] + '\\n' + ", "] + ': ' + "),
     [{ name: "default", template: chatml }]].each do |template|
      assert_includes assert_raises(Checkpoint::Unusable) { prompt(template) }.message, "--raw"
    end
  end
end
