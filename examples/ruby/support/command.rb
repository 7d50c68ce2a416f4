# frozen_string_literal: true

require "optparse"
require "tannin"
require_relative "checkpoint"
require_relative "text"

# An example's command line. Whatever goes wrong reaches the user as one line.
module Command
  # The example cannot go on.
  class Failed < StandardError; end

  ERRORS = [Failed, Tannin::Error, Checkpoint::Unusable, Text::Unreadable,
            OptionParser::ParseError, SystemCallError].freeze

  # Yields the options, and the other arguments.
  # @param options [Hash] for each name, its default or else its class, and its help
  def self.run(usage, **options)
    $stdout.sync = true
    yield(*parse(usage, options))
  rescue Interrupt, Errno::EPIPE
    abort ""
  rescue *ERRORS => e
    abort "#{File.basename($PROGRAM_NAME)}: #{e.message.lines.first}"
  end

  def self.check_positive(options, *names)
    wrong = names.find { !options[_1].positive? }
    raise OptionParser::InvalidArgument, "--#{wrong} must be 1 or more" if wrong
  end

  # Whatever the locale says.
  def self.utf8(argument)
    text = String.new(argument, encoding: Encoding::UTF_8)
    text.valid_encoding? ? text : raise(Failed, "the argument #{text.inspect} is not UTF-8")
  end

  def self.parse(usage, options)
    values = {}
    parser = OptionParser.new("Usage: ruby #{$PROGRAM_NAME} [options] #{usage}")
    options.each do |name, (default, help)|
      values[name] = default unless default.is_a?(Class)
      parser.on(*switch(name, default, help)) { values[name] = _1 }
    end
    [values, parser.parse(ARGV.map { utf8(_1) })]
  end

  def self.switch(name, default, help)
    flag = "--#{name.to_s.tr("_", "-")}"
    return [flag, help] if default == false
    return ["#{flag} VALUE", default, help] if default.is_a?(Class)

    ["#{flag} VALUE", default.class, "#{help} (#{default})"]
  end
  private_class_method :utf8, :parse, :switch
end
