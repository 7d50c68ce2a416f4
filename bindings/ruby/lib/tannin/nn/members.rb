# frozen_string_literal: true

module Tannin
  module NN
    # Finds what is inside a {Module}. It stands apart, since a subclass may use any method name.
    module Members
      class << self
        # @return [Array<Array>] the dotted name and the object of each +kind+ in +root+
        def of(root, kind)
          found = []
          walk(root, [], []) { |path, item| found << [path.join("."), item] if item.is_a?(kind) }
          found
        end

        private

        # A member may lead back to a module that it is inside of.
        def walk(item, path, above, &visit)
          return if above.any? { _1.equal?(item) }

          visit.call(path, item)
          parts_of(item).each do |name, part|
            next unless part in Parameter | Module | Array | Hash

            walk(part, [*path, name], [*above, item], &visit)
          end
        end

        def parts_of(item)
          case item
          when Sequential then numbered(variables(item))
          when Module then variables(item)
          when Array then item.each_index.zip(item)
          when Hash then item
          else []
          end
        end

        def variables(item)
          item.instance_variables.to_h { [_1[1..], item.instance_variable_get(_1)] }
        end

        # As in PyTorch, a layer's name is its place alone.
        def numbered(named) = parts_of(named["layers"]).to_h.merge(named.except("layers"))
      end
    end
    private_constant :Members
  end
end
