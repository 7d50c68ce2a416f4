# frozen_string_literal: true

# The ops on tensors.
module Tannin
  # The {Ops} as a {Tensor} has them. Inside a {Tannin.compile} block each joins the trace.
  # Elsewhere it is recorded by itself and called at once, so its result is never a view.
  module Eager
    include Ops
    include Ops::Assignment

    WORKSPACE = Native::Workspace.new
    WRITES = %i[copy! index_copy! []=].freeze
    private_constant :WORKSPACE, :WRITES

    # Whole methods and not single ops, since some are a chain of views that must not be copied.
    (Ops.instance_methods - WRITES - %i[coerce to] + %i[apply choose]).each do |name|
      define_method(name) do |*arguments, **options|
        recorded(arguments + options.values) { _1.__send__(name, *arguments, **options) }
      end
    end
    private :apply, :choose

    WRITES.each do |name|
      define_method(name) do |*arguments|
        recorded(arguments) { _1.__send__(name, *arguments).then { [] } }
        self
      end
    end

    # A cast to a type, as {Ops::Shape#to}, or the same tensor on another device. A parameter is
    # the same parameter there, but +free+ on one of the two objects leaves the other alone.
    # @param target [Symbol, String, Device] a type, or one of {Tannin.backends}
    # @return [Tensor]
    def to(target)
      return recorded([]) { _1.to(target) } if Trace.current || !Native.device_named(target)

      on(target)
    end

    private

    # Yields the traced value that stands for this tensor, for one result or an Array of them.
    def recorded(arguments)
      trace = Trace.current
      return yield trace.lift(self) if trace

      recording = Recording.new(device_beside(arguments))
      outputs = yield recording.lift(self)
      return recording.finish(outputs).call([], WORKSPACE) if outputs.is_a?(Array)

      recording.finish([outputs]).call([], WORKSPACE).first
    end

    # Tensors start on the CPU, so one that has been moved says where the work belongs.
    def device_beside(arguments)
      [self, *arguments.flatten(1)].grep(Tensor).map(&:device).find { _1 != :cpu } || :cpu
    end
  end
  private_constant :Eager

  Tensor.include(Eager)
end
