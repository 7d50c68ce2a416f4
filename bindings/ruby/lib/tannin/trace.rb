# frozen_string_literal: true

module Tannin
  # The recording of a {Tannin.compile} block, which takes every op while the block runs.
  # @api private
  class Trace < Recording
    COMPARISONS = %i[equal not_equal less less_equal greater greater_equal].freeze
    private_constant :COMPARISONS

    # @return [Trace, nil] the one whose block is running
    def self.current = Thread.current.thread_variable_get(:tannin_traces)&.find(&:live?)

    # Refuses, inside a block, what a replay would not repeat.
    def self.forbid(action)
      return unless current

      raise TraceError, "#{action} would happen once, while the block of Tannin.compile is " \
                        "traced, and not on later calls; do this outside the block"
    end

    def initialize(device)
      super
      @flags = []
      @flags_of = {}.compare_by_identity
      @kept = []
      @trained = {}.compare_by_identity
    end

    # Notes that the block has found a {Flag} with this value.
    def assume(owner, name, value)
      known = @flags_of[owner] ||= []
      return if known.include?([name, value])

      known << [name, value]
      @flags << [owner, name, value]
    end

    # Whether every {Flag} that the block read is as it was then.
    def valid? = @flags.all? { |owner, name, value| Flag.peek(owner, name) == value }

    # Keeps alive an object whose memory the graph uses, and so the garbage collector aware of it.
    def keep(object) = @kept << object

    # Notes that an optimizer takes the gradients of these parameters.
    def train(parameters) = parameters.each { @trained[_1] = true }

    def call(data, workspace)
      return super if @trained.empty? || data.none? { @trained.key?(_1) && _1.requires_grad? }

      raise TraceError, "a parameter that the block trains was passed as an argument, which is " \
                        "only data and passes no gradient to it; let the block capture it, or " \
                        "pass its dup"
    end

    # Runs the block as the {current} trace.
    # @return [Object] the block's value
    def record
      open = Thread.current.then do |thread|
        thread.thread_variable_get(:tannin_traces) || thread.thread_variable_set(:tannin_traces, [])
      end
      @fiber = Fiber.current
      @in_trap = Trap.inside?
      @unused_conditions = {}.compare_by_identity
      open << self
      yield
    ensure
      @fiber = nil
      open&.delete(self)
    end

    # The block's own fiber is inside it, and so is one that it has resumed, such as an
    # Enumerator's. One that a scheduler runs while the block waits is not. Only a fiber's
    # description tells those two apart. Nor is a trap handler that interrupts the block.
    def live?
      return false unless Trap.inside? == @in_trap

      @fiber.equal?(Fiber.current) ||
        (Thread.current.thread_variable_get(:tannin_traces)&.include?(self) &&
          @fiber.to_s.end_with?("by resuming)>"))
    end

    def apply(op, arguments)
      super.tap do |result|
        next unless COMPARISONS.include?(op) && result.shape.empty?

        @unused_conditions[result] = name_here
      end
    end

    # Ruby cannot tell an object that it is being tested for truth, but a comparison of two numbers
    # that no op has used was all but surely written for an +if+.
    def finish(outputs)
      super
      return self if @unused_conditions.empty?

      raise TraceError,
            "nothing uses the comparison at #{@unused_conditions.values.first}. It is a traced " \
            "value, which Ruby's if and while always take for true; choose with Tannin.where, " \
            "or compare outside the block and pass true or false"
    end

    private

    def id_of(value)
      @unused_conditions.delete(value)
      super
    end

    # A node is named after its line, which errors, summaries and profiles then show.
    def name_here
      line = caller_locations(1, 32).find { !Backtrace.internal?(_1.path) }
      "#{File.basename(line.path)}:#{line.lineno}" if line&.path
    end
  end
  private_constant :Trace
end
