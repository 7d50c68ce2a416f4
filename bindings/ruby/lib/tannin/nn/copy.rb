# frozen_string_literal: true

module Tannin
  module NN
    # A deep copy of a module. What is shared within the original is shared within the copy.
    class Copy
      CLONE = Kernel.instance_method(:clone)

      # Gives +shallow+, a copy of +original+ that still shares its members, members of its own.
      def self.deepen(original, shallow)
        Trace.forbid("copying a module")
        new(shallow).deepen(original, shallow)
      end

      def initialize(root)
        parameters = Members.of(root, Parameter).map(&:last).uniq { _1.__send__(:identity) }
        values = Native.snapshot_all(parameters, Parameter)
        @copies = {}.compare_by_identity
        parameters.zip(values) do |own, copy|
          @copies[own.__send__(:identity)] = copy.__send__(:copied_from, own)
        end
      end

      def deepen(original, shallow)
        @copies[original] = Members.register(shallow)
        Members.variables(shallow).each { |name, own| shallow.instance_variable_set(name, of(own)) }
        shallow
      end

      private

      def of(item)
        return @copies.fetch(item.__send__(:identity)) { item.dup } if item in Parameter

        @copies.fetch(item) { copy(item) }
      end

      def copy(item)
        case item
        when Module then deepen(item, CLONE.bind_call(item, freeze: false))
        when Array, Hash then list(item)
        when Tensor then @copies[item] = item.freed? ? item : item.dup
        when FFN, Session then item.dup # They have weights too, and refuse.
        else rebound(item)
        end
      end

      def list(items)
        copy = @copies[items] = items.dup
        copy.is_a?(Array) ? copy.map! { of(_1) } : copy.transform_values! { of(_1) }
      end

      # Code that was made inside a module would go on using the original's members.
      def rebound(code)
        receiver = @copies[receiver_of(code)]
        return code unless receiver.is_a?(Module)

        case code
        when Method then code.unbind.bind(receiver)
        when Function then code.__send__(:bound_to, receiver)
        else receiver.instance_exec { ->(*list, **named) { instance_exec(*list, **named, &code) } }
        end
      end

      def receiver_of(code)
        case code
        when Method, Function then code.__send__(:receiver)
        when Proc then Members.scope_of(code)&.receiver
        end
      end
    end
    private_constant :Copy
  end
end
