# frozen_string_literal: true

# An instruct model's chat template. Templates are Jinja programs, which Ruby cannot run, so this
# knows ChatML, the form that SmolLM2 uses, and reads the default system message out of it.
class Chat
  SYSTEM = /<\|im_start\|>system\n((?:(?!['"]\s*[+~])[^<{}\\])+)<\|im_end\|>/
  MARKS = [/role['"]?\]?\s*(\+\s*['"]|\}\})\n/,
           /<\|im_end\|>(['"]\s*\+\s*['"])?\n/, /<\|im_start\|>assistant\n['"{]/].freeze
  # A template with any other word may write something that {#prompt} would leave out.
  WORDS = %w[for in endfor if elif else endif and not is defined set false loop first 0 messages
             message m role content system user assistant im_start im_end
             add_generation_prompt].freeze

  # @return [Chat, nil] nil for a model that only continues text
  def self.for(checkpoint)
    template = checkpoint.chat_template&.gsub("\\n", "\n") or return
    rest = template.sub(SYSTEM, "")
    plain = MARKS.all? { rest.match?(_1) } && (rest.scan(/[[:word:]]+/) - WORDS).empty?
    return new(template[SYSTEM, 1]) if plain

    checkpoint.refuse("has a chat template other than plain ChatML; " \
                      "write the prompt out, with --raw")
  end

  # @param system [String, nil] the default system message
  def initialize(system)
    @system = system
  end

  # The text after which the model writes its answer.
  def prompt(question, system: nil)
    turns = { system: system || @system, user: question }.compact
    "#{turns.map { |role, text| "<|im_start|>#{role}\n#{text}<|im_end|>\n" }.join}" \
      "<|im_start|>assistant\n"
  end
end
