# frozen_string_literal: true

require_relative "trace/descent"
require_relative "trace/guards"

module Tannin
  # The recording of a {Tannin.compile} block, which takes every op while the block runs.
  # @api private
  class Trace < Recording
    # Has the id of each trace whose block is running, in any thread. It is quick to find empty.
    OPEN = {} # rubocop:disable Style/MutableConstant

    # @return [Guards] what has to stay as it is for the trace to be replayed
    attr_reader :guards

    # @return [Trace, nil] the one whose block is running
    def self.current
      Thread.current.thread_variable_get(:tannin_traces)&.find(&:live?) unless OPEN.empty?
    end

    # Refuses, inside a block, what a replay would not repeat.
    def self.forbid(action)
      return unless current

      raise TraceError, "#{action} would happen once, while the block of Tannin.compile is " \
                        "traced, and not on later calls; do this outside the block"
    end

    # @param data [Array<Tensor, Float>] the arguments of the first call
    def initialize(device, data)
      super(device)
      @guards = Guards.new
      @descent = Descent.new(data)
      @kept = []
      @unused_conditions = {}.compare_by_identity
    end

    # Keeps alive an object whose memory the graph uses, and so the garbage collector aware of it.
    def keep(object) = @kept << object

    # @return [Array<Tensor>] those that it keeps alive
    def captured = @captured.keys

    # About what it takes, besides {captured} tensors.
    def bytes = @function.overhead + @session.footprint

    # Refuses arguments through which a gradient would be lost.
    def check(data) = @descent.check(data)

    # One of the session's reports that run the plan, as a Hash of its fields.
    # @param data [Array<Tensor, Float>] one for each {input}
    def report(kind, data)
      tensors = data.map { _1.is_a?(Tensor) ? _1 : Tannin.tensor(_1) }
      @session.public_send(kind, @function.plan, @inputs, tensors)
    end

    # Runs the block as the {current} trace.
    # @return [Object] the block's value
    def record
      open = Thread.current.then do |thread|
        thread.thread_variable_get(:tannin_traces) || thread.thread_variable_set(:tannin_traces, [])
      end
      @fiber = Fiber.current
      @in_trap = Trap.inside?
      OPEN.store(object_id, true)
      open << self
      yield
    ensure
      @fiber = nil
      open&.delete(self)
      OPEN.delete(object_id)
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
      check_gradients(op, *arguments)
      super.tap do |result|
        condition = (result in Traced) && !WRITES.include?(op) && result.dtype == :bool
        @unused_conditions[result] = name_here if condition
      end
    end

    # Ruby cannot tell an object that it is being tested for truth, but a bool that no op has used
    # was all but surely written for an +if+.
    def finish(outputs)
      super
      refuse_branch if @unused_conditions.any?
      name_weights(@guards.finish(captured))
      @descent.finish
      self
    end

    private

    def trained = @descent.trained

    def check_gradients(op, first = nil, wanted = nil, last = nil, *)
      case op
      when :grad then Descent.check_reach(lift_operand(first).flow, wanted)
      when :minimize, :accumulate then @descent.add(lift_operand(last).flow, wanted, captured)
      end
    end

    def refuse_branch
      raise TraceError,
            "nothing uses the comparison at #{@unused_conditions.values.first}. It is a traced " \
            "value, which Ruby's if and while always take for true; choose with Tannin.where, " \
            "or compare outside the block and pass true or false"
    end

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
