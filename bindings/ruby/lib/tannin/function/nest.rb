# frozen_string_literal: true

module Tannin
  class Function
    # Values nested in Arrays and Hashes, as arguments and results are.
    module Nest
      DEEPEST = 32
      # Arrays that share their items can stand for far more than memory holds.
      MOST_ITEMS = 1 << 22

      class << self
        # The same nest, with the block's value in place of each leaf.
        def map(value, depth = 0, items = [0], &leaf)
          too_deep if depth > DEEPEST
          return leaf.call(value) unless value in Array | Hash

          too_many if (items[0] += value.size) > MOST_ITEMS
          value.public_send(value.is_a?(Array) ? :map : :transform_values) do |item|
            map(item, depth + 1, items, &leaf)
          end
        end

        # Adds all that a trace of +value+ depends on to +key+, and the rest to +data+. The key is
        # flat because that hashes fastest, and each part of it says how long it is.
        def split(value, key, data, depth = 0)
          too_deep if depth > DEEPEST
          case value
          when Tensor, Float then split_data(value, key, data)
          when Array, Hash then split_items(value, key, data, depth + 1)
          else key.push(:constant, constant(value))
          end
        end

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

        def split_items(items, key, data, depth)
          too_many if (key.size / 2) + items.size > MOST_ITEMS
          key.push(items.is_a?(Hash) ? :hash : :array, items.size)
          return items.each { split(_1, key, data, depth) } if items.is_a?(Array)

          items.each { |name, item| split(item, key << constant(name), data, depth) }
        end

        def split_data(value, key, data)
          data << value
          return key.push(:float32, 0) if value.is_a?(Float)

          shape = value.shape
          key.push(value.dtype, shape.size).concat(shape)
        end

        def refuse(value)
          raise InvalidArgumentError,
                "a compiled function cannot take or return a value of class #{value.class}; " \
                "use Tensors, Floats, Integers, Symbols, Strings, nil and booleans, in Arrays " \
                "and Hashes"
        end

        def too_many
          raise InvalidArgumentError, "Arrays and Hashes have more than #{MOST_ITEMS} items in " \
                                      "all; put numbers in a tensor, with Tannin.tensor"
        end

        def too_deep
          raise InvalidArgumentError, "Arrays and Hashes are nested more than #{DEEPEST} deep; " \
                                      "check that none contains itself"
        end
      end
    end
    private_constant :Nest
  end
end
