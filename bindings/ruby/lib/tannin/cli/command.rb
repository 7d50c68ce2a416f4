# frozen_string_literal: true

module Tannin
  module CLI
    # The command line is wrong.
    class UsageError < StandardError; end

    # Reads a command line. A subclass has +BANNER+, +OPTIONS+ and +run(sources, **options)+.
    class Command
      LOADING = {
        revision: ["NAME", "A branch, a tag or a commit on the hub"],
        device: ["NAME", "Such as cpu or gpu (default: cpu)"],
        quantize: ["TYPE", %i[int8 q8_0 q4_0], "int8, q8_0 or q4_0"],
        adapter: ["PATH", "A LoRA adapter for the language model"],
        context: ["TOKENS", OptionParser::DecimalInteger, "The most in a prompt and its reply"],
        cache: ["TYPE", %i[float32 float16 q8_0], "The KV cache's: float32, float16 or q8_0"]
      }.freeze

      # @return [Integer] the exit status
      def call(arguments)
        options = {}
        parser = parser(options)
        sources = parser.parse(arguments)
        return run(sources, **options) unless options[:help]

        puts parser.help
        0
      end

      private

      def parser(options)
        OptionParser.new("#{self.class::BANNER}\n", 24, "  ") do |parser|
          parser.version = VERSION
          self.class::OPTIONS.merge(LOADING).each do |name, (value, *rest)|
            parser.on("--#{name.name.tr("_", "-")} #{value}", *rest) { options[name] = _1 }
          end
          parser.on("-h", "--help", "Show this") { options[:help] = true }
        end
      end
    end
  end
end
