# frozen_string_literal: true

module Tannin
  module Hub
    # A download's progress bar, on standard error if that is a terminal.
    class Progress
      WIDTH = 20

      def self.show(name)
        progress = new(name)
        yield progress
      ensure
        progress&.finish
      end

      def initialize(name)
        @name = File.basename(name)[0, 32]
        @screen = $stderr if Settings.progress? && $stderr.respond_to?(:tty?) && $stderr.tty?
        @line = nil
      end

      def update(done, total)
        line = "Fetching #{@name} #{total&.positive? ? bar(done, total) : size(done)}" if @screen
        @screen.write("\r#{@line = line}") unless line == @line
      end

      def finish = @line && @screen.write("\n")

      private

      def bar(done, total)
        "[#{("=" * (WIDTH * done / total)).ljust(WIDTH)}] #{100 * done / total}% of #{size(total)}"
      end

      def size(bytes) = bytes < 1e6 ? "#{(bytes / 1e3).ceil} kB" : format("%.1f MB", bytes / 1e6)
    end
    private_constant :Progress
  end
end
