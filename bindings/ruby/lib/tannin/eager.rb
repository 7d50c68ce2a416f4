# frozen_string_literal: true

require_relative "eager/op_recording"

# The ops on tensors.
module Tannin
  # The {Ops} as a {Tensor} has them. Inside a {Tannin.compile} block each joins the trace.
  # Elsewhere it runs at once: it is recorded for new shapes and settings, and then replayed.
  module Eager
    include Ops
    include Ops::Assignment

    WORKSPACE = Native::Workspace.new
    WRITES = %i[copy! index_copy! []= add! sub! mul! lerp!].freeze
    private_constant :WORKSPACE, :WRITES

    # Whole methods and not single ops, so that those of a method are fused.
    # Spelling's methods are left out: they only call others, whose views must stay views.
    (Ops.instance_methods - Ops::Spelling.instance_methods - WRITES - %i[coerce to dropout] +
     %i[apply choose]).each do |name|
      define_method(name) do |*arguments|
        result = Native.replay(name, self, arguments, WORKSPACE) unless Trace.current
        result.nil? ? evaluated(name, arguments) : result
      end
    end
    private :apply, :choose

    WRITES.each do |name|
      define_method(name) do |*arguments|
        recorded(arguments) { _1.__send__(name, *arguments).then { [] } }
        self
      end
    end

    # As {Ops::Training#dropout}, which writes to its generator.
    def dropout(**options) = recorded([]) { _1.dropout(**options) }

    # A cast to a type, as {Ops::Shape#to}, or the same tensor on another device. A parameter is
    # the same parameter there, but +free+ on one of the two objects leaves the other alone.
    # @param target [Symbol, String, Device] a type, or one of {Tannin.backends}
    # @return [Tensor]
    def to(target)
      return on(target) if !Trace.current && Native.device_named(target)

      (Native.replay(:to, self, [target], WORKSPACE) unless Trace.current) ||
        evaluated(:to, [target])
    end

    private

    def evaluated(name, arguments)
      # A replay cannot tell keywords from a last Hash, so they mean the same here.
      has_keywords = arguments.last.is_a?(Hash) && !arguments.last.empty?
      *plain, keywords = has_keywords ? arguments : [*arguments, {}]
      operands = plain + keywords.values
      if Trace.current || device_beside(operands) != :cpu
        return recorded(operands) { _1.__send__(name, *plain, **keywords) }
      end

      recording = OpRecording.new
      output = recording.lift(self).__send__(name, *plain, **keywords)
      recording.evaluate(output, [name, self, arguments], WORKSPACE)
    end

    # Yields the traced value that stands for this tensor, for one result or an Array of them.
    def recorded(arguments)
      trace = Trace.current
      return yield trace.lift(self) if trace

      recording = Recording.new(device_beside(arguments))
      outputs = yield recording.lift(self)
      return recording.finish(outputs).call([], WORKSPACE) if outputs.is_a?(Array)

      recording.finish([outputs]).call([], WORKSPACE).first
    end

    def device_beside(arguments) = Recording.device_for([self, *arguments.flatten(1)]) || :cpu
  end
  private_constant :Eager

  Tensor.include(Eager)
end
