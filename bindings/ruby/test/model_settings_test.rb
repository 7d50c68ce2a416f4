# frozen_string_literal: true

require_relative "models_helper"

# The files beside a model's weights that change its answers: each is followed, or refused.
class ModelSettingsTest < TanninTest
  include ModelAssertions

  TURNS = "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\\n' + " \
          "message['content'] + '<|im_end|>' + '\\n'}}{% endfor %}"
  OPENING = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"

  # Yields a tiny model with these files added.
  def with_files(model, files)
    Dir.mktmpdir do |folder|
      FileUtils.cp(Dir["#{TINY}/#{model}/*"], folder)
      files.each { |name, value| File.write("#{folder}/#{name}", JSON.generate(value)) }
      yield Checkpoint.open(folder)
    end
  end

  def prompt(template)
    with_files("gpt2", { "tokenizer_config.json" => { chat_template: template } }) do |checkpoint|
      Chat.for(checkpoint).prompt("Hi")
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
