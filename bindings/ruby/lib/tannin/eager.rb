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
    DRAWS = %i[dropout bernoulli multinomial].freeze
    private_constant :WORKSPACE, :WRITES, :DRAWS

    # Whole methods and not single ops, so that those of a method are fused.
    # Spelling's methods are left out: they only call others, whose views must stay views.
    # So are Counting's, which read values.
    names = Ops.instance_methods - [Ops::Spelling, Ops::Counting].flat_map(&:instance_methods) -
            WRITES - DRAWS - %i[coerce to batch_norm] + %i[apply choose]
    Native.define_ops(self, names.map(&:name), WORKSPACE, Trace::OPEN)
    private :apply, :choose

    WRITES.each do |name|
      define_method(name) do |*arguments|
        recorded(arguments) { _1.__send__(name, *arguments).then { [] } }
        self
      end
    end

    # These write to their generator.
    DRAWS.each do |name|
      define_method(name) do |*arguments, **options|
        recorded([]) { _1.__send__(name, *arguments, **options) }
      end
    end

    # As {Ops::Norm#batch_norm}, which in training writes to the running statistics.
    def batch_norm(*running, **options)
      return super unless options[:training] && running.any?

      recorded(running + options.values) { _1.batch_norm(*running, **options) }
    end

    # A cast to a type, as {Ops::Shape#to}, or the same tensor on another device. A parameter is
    # the same parameter there, but +free+ on one of the two objects leaves the other alone.
    # @param target [Symbol, String, Device] a type, or one of {Tannin.backends}
    # @return [Tensor]
    def to(target)
      return on(target) if !Trace.current && Native.device_named(target)

      dispatch(:to, [target])
    end

    private

    def dispatch(name, arguments)
      result = Native.replay(name, self, arguments, WORKSPACE) unless Trace.current
      result.nil? ? evaluated(name, arguments) : result
    end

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

  # The forms of two ops that take a length from values, as only a {Tensor} can.
  module Measuring
    # By default there are as many classes as the greatest one needs.
    def one_hot(count = nil, num_classes: count)
      return super(num_classes) unless num_classes in nil | -1

      check_values("one_hot without num_classes", "one_hot(num_classes)")
      super([max.to_i + 1, 1].max)
    end

    # +repeats+ may also be an int32 vector, with a count for each place.
    def repeat_interleave(repeats = nil, axis = nil, dim: nil, **others)
      return super unless repeats in Tensor

      check_values("repeat_interleave with a tensor", "an Integer, or index_select")
      dim = Ops.dim(axis, dim)
      return reshape(-1).repeat_interleave(repeats, 0) unless dim

      index_select(dim, repeated_places(repeats.expand(size(dim))))
    end

    private

    # The place goes up by one wherever the repeats of an earlier one end.
    def repeated_places(repeats)
      if repeats.dtype != :int32 || (repeats < 0).any
        raise InvalidArgumentError, "repeats must be int32 counts of 0 or more; cast or clamp them"
      end

      total = repeats.sum.item
      repeats.cumsum(0).bincount(minlength: total).cumsum(0).narrow(0, 0, total)
    end
  end
  private_constant :Measuring

  Tensor.include(Measuring, Eager)
end
