# frozen_string_literal: true

module Tannin
  module NN
    # A module as text: a line for it, and an indented one for each module inside it. Whatever is
    # shared is described once, and after that shown as that first name.
    class Tree
      def initialize(root)
        @root = root
        @names = {}.compare_by_identity
        @names[root] = "the root"
      end

      def to_s
        count = @root.parameters.sum(&:numel)
        details, children = describe(@root, [])
        ["#<#{@root.class} with #{count} weights#{" (#{details})" unless details.empty?}>",
         *children].join("\n")
      end

      private

      # The text of a module's own parameters and settings, and the lines below it.
      def describe(layer, path)
        parameters, children = members(layer).partition { _1.last.is_a?(Parameter) }
        details = parameters.map { |name, own| "#{name}: #{shape(own, [*path, name])}" } +
                  settings(layer).map { |name, value| "#{name}: #{value.inspect}" }
        [details.join(", "), children.flat_map { |name, child| lines(child, [*path, name]) }]
      end

      def lines(item, path)
        label = "#{"  " * path.size}#{path.last}:"
        return ["#{label} #{item.is_a?(Symbol) ? item.inspect : item.class}"] unless item in Module
        return ["#{label} the same as #{@names[item]}"] unless first?(item, path)

        details, children = describe(item, path)
        kind = item.class.to_s.delete_prefix("Tannin::NN::")
        ["#{label} #{kind}#{"(#{details})" unless details.empty?}", *children]
      end

      def shape(parameter, path)
        identity = parameter.__send__(:identity)
        first?(identity, path) ? parameter.shape : "the same as #{@names[identity]}"
      end

      def first?(item, path) = !@names.key?(item) && (@names[item] = path.join("."))

      # The parameters and modules that +holder+ has, alone or in Arrays and Hashes.
      def members(holder, above = [])
        return [] if above.any? { _1.equal?(holder) }

        parts(holder).flat_map do |name, part|
          next [[name, part]] if part in Parameter | Module | Symbol | Proc

          members(part, [*above, holder]).map { |inner, member| ["#{name}.#{inner}", member] }
        end
      end

      # A Sequential's Symbols and Procs are layers too.
      def parts(holder)
        found = Members.parts(holder)
        return found unless holder.is_a?(Sequential)

        layers = Array(holder.instance_variable_get(:@layers))
        layers.each_index.zip(layers).to_h.merge(found.to_h).to_a
      end

      def settings(layer)
        own = Members.variables(layer).transform_keys { _1[1..] }
        own.update(own.delete("settings")) if own["settings"].is_a?(Hash)
        own.select { |_, value| setting?(value) }
      end

      def setting?(value)
        return (value in Numeric | Symbol | true | false) unless value.is_a?(Array)

        value.size <= 8 && value.any? && value.compact.all?(Integer)
      end
    end
    private_constant :Tree
  end
end
