# frozen_string_literal: true

module Tannin
  # Finds what is inside a {NN::Module}. It stands apart, since a subclass may use any method name.
  module Members
    MODULES = ObjectSpace::WeakMap.new
    # A longer Array or Hash is a data set, which would take long to look through.
    LONGEST_LIST = 4096

    class << self
      def register(layer) = MODULES[layer] = layer

      def all_modules = MODULES.keys

      # @return [Array<Array>] the dotted name and the object of each +kind+ in +root+
      def of(root, kind)
        found = []
        walk(root, [], []) { |path, item| found << [path.join("."), item] if item.is_a?(kind) }
        found
      end

      # @return [Hash{Symbol => Object}] an object's variables, but for a module's mode
      def variables(item)
        (item.instance_variables - [:@evaluating]).to_h { [_1, item.instance_variable_get(_1)] }
      end

      # @return [Array<Array>] the name and the object of whatever in +item+ may be or hold a member
      def parts(item)
        named_parts(item).select { |_, part| part?(part) }
      end

      # @return [Array] what an Array or a Hash holds, unless it is so long as to be a data set
      def items(list)
        return [] unless (list in Array | Hash) && list.size <= LONGEST_LIST

        list.is_a?(Hash) ? list.values : list
      end

      # The Binding of a block, unless it has none, as one that was made of a Symbol.
      def scope_of(block)
        block.binding
      rescue ArgumentError
        nil
      end

      private

      # A member may lead back to a module that it is inside of.
      def walk(item, path, above, &visit)
        return if above.any? { _1.equal?(item) }

        register(item) if item.is_a?(NN::Module)
        visit.call(path, item)
        parts(item).each { |name, part| walk(part, [*path, name], [*above, item], &visit) }
      end

      def part?(item) = (item in Tensor | NN::Module | Array | Hash)

      def named_parts(item)
        case item
        when NN::Sequential then numbered(by_name(item)).to_a
        when NN::Module then by_name(item).to_a
        when Array then item.any? { part?(_1) } ? item.each_index.zip(item) : []
        when Hash then item.to_a
        else []
        end
      end

      def by_name(layer) = variables(layer).transform_keys { _1[1..] }

      # As in PyTorch, a layer's name is its index alone.
      def numbered(named) = named_parts(named["layers"]).to_h.merge(named.except("layers"))
    end
  end
  private_constant :Members
end
