# frozen_string_literal: true

module Tannin
  class Function
    # Values nested in Arrays and Hashes, as arguments and results are.
    module Nest
      class << self
        # The same nest, with the block's value in place of each leaf.
        def map(value, depth = 0, items = [0], &leaf)
          return leaf.call(value) unless value in Array | Hash

          Native.check_nest(depth, items[0] += value.size)
          value.public_send(value.is_a?(Array) ? :map : :transform_values) do |item|
            map(item, depth + 1, items, &leaf)
          end
        end

        # All that a trace of a call depends on. Its tensors and Floats are added to +data+.
        def key(arguments, keywords, data)
          key = Native.trace_key(arguments, keywords, data, objects = [])
          objects.empty? ? key.freeze : objects.map! { constant(_1) }.push(key)
        end

        # About what a {key} takes. Each object in it has a slot, and a String its bytes too.
        def bytes_of(key) = Array(key).sum { 48 + (_1.is_a?(String) ? _1.bytesize : 0) }

        # A value that a trace may depend on, in a form that cannot change.
        def constant(value)
          case value
          when Symbol, Integer, nil, true, false then value
          when String then -value
          when Traced then Traced.misplaced
          else refuse(value)
          end
        end

        private

        def refuse(value)
          raise InvalidArgumentError,
                "a compiled function cannot take or return a value of class #{value.class}; " \
                "use Tensors, Floats, Integers, Symbols, Strings, nil and booleans, in Arrays " \
                "and Hashes"
        end
      end
    end
    private_constant :Nest
  end
end
