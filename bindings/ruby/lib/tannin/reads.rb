# frozen_string_literal: true

module Tannin
  # Refuses to read what has no lasting value while a block is traced: a {Traced} has none at all,
  # and a {Parameter}'s would be replayed long after it had changed.
  module Reads
    DESCRIPTIONS = %i[shape dtype ndim numel nbytes strides device freed? cpu].freeze

    # Any other method of a tensor, so that a new one is refused until it is listed above.
    METHODS = (Tensor.public_instance_methods - Object.instance_methods - Eager.instance_methods -
               DESCRIPTIONS) | %i[as_json to_json <=>]

    # What a block may ask of an argument that was a Float.
    OF_NUMBERS = %i[to_f to_i zero? nonzero? positive? negative? finite? infinite? nan?].freeze

    def self.check(value, action)
      case value
      when Traced then value.recording && Traced.unreadable(action)
      when Parameter then refuse(action) if Trace.current
      end
    end

    def self.refuse(action)
      raise TraceError, "#{action} on a Parameter would happen once, while the block of " \
                        "Tannin.compile is traced, and later calls would miss its changes; " \
                        "use ops on the parameter, or do this outside the block"
    end

    # A {Parameter} inside a block.
    module OfParameter
      [*METHODS, :with_writable_bytes].each do |name|
        define_method(name) do |*arguments, **options, &block|
          Reads.check(self, name)
          super(*arguments, **options, &block)
        end
      end

      def assign(value) = Trace.current ? tap { Trace.current.lift(self).assign(value) } : super

      def dup = Trace.current ? to(dtype) : super

      def inspect = Trace.current ? "#<#{self.class} #{dtype} #{shape}>" : super
      alias to_s inspect
    end

    # Comparisons read both sides.
    module OfOther
      (%i[== allclose?] & Tensor.instance_methods).each do |name|
        define_method(name) do |other, **options|
          [self, other].each { Reads.check(_1, name) } if other.is_a?(Ops)
          super(other, **options)
        end
      end
    end

    (METHODS | OF_NUMBERS | %i[each marshal_dump]).each do |name|
      Traced.define_method(name) { |*, **| Reads.check(self, name) }
    end
    Tensor.prepend(OfOther)
    Parameter.prepend(OfParameter)
  end
  private_constant :Reads
end
