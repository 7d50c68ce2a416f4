# frozen_string_literal: true

require "optparse"
require_relative "../tannin"
require_relative "cli/command"
require_relative "cli/chat"
require_relative "cli/serve"
require_relative "cli/terminal"

module Tannin
  # The +tannin+ command.
  # @api private
  module CLI
    COMMANDS = { "chat" => Chat, "serve" => Serve }.freeze
    HELP = <<~TEXT
      Usage: tannin chat SOURCE        Talk to a language model
             tannin serve SOURCE...    Serve models with OpenAI's API
             tannin --version

      A source is a name on the hub, owner/model/file.gguf, a folder or a GGUF file.
      Each command has its own --help.
    TEXT

    class << self
      # @return [Integer] the exit status: 1 for a failure, and 2 for a wrong command line
      def run(arguments)
        $stdout.sync = true
        dispatch(*arguments.map { Utf8.from(_1) })
      rescue Interrupt
        130
      rescue UsageError, OptionParser::ParseError => e
        help = ["tannin", *(arguments.first(1) & COMMANDS.keys), "--help"].join(" ")
        Terminal.note("#{e.message.lines.first.chomp}; see #{help}")
        2
      rescue Error => e
        Terminal.note(e.message)
        1
      end

      private

      def dispatch(name = nil, *rest)
        return COMMANDS[name].new.call(rest) if COMMANDS.key?(name)

        case name
        when "--help", "-h", "help" then puts HELP
        when "--version" then puts "tannin #{VERSION}"
        else raise UsageError, "#{"there is no command #{name}; " if name}use chat or serve"
        end
        0
      end
    end
  end
end
