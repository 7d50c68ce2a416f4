# frozen_string_literal: true

module Tannin
  module CLI
    # Reads lines from the user, and writes text that cannot command the terminal.
    module Terminal
      PROMPT = "> "
      # Controls other than the tab and the line feed, and those that reorder the text around them.
      CONTROLS = /[\p{Cc}\u202A-\u202E\u2066-\u2069&&[^\t\n]]/

      class << self
        def interactive? = $stdin.tty?

        def write(text) = $stdout.write(printable(text))

        # Writes one line to standard error. An error may quote a model's files.
        def note(text) = $stderr.write("tannin: #{printable(text).split("\n").join(" ")}\n")

        # @return [String, nil] nil at the end of the input
        def read_line
          return Reline.readline(PROMPT, true) if editor?

          $stderr.write(PROMPT) if interactive?
          $stdin.gets
        end

        private

        def printable(text) = Utf8.scrub(text).delete("\r").gsub(CONTROLS, "\uFFFD")

        # Under Bundler, a newer Ruby has Reline only if the Gemfile names it.
        def editor?
          return false unless interactive? && $stdout.tty? && ENV.fetch("TERM", "dumb") != "dumb"
          return false if Encoding.default_external == Encoding::US_ASCII

          require "reline"
          true
        rescue LoadError
          false
        end
      end
    end
  end
end
