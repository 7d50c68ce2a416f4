# frozen_string_literal: true

module Tannin
  class Session
    # A node of a session's graph. Its {Ops} add nodes; {Session#download} gives its value.
    class Node
      include Ops

      # @api private
      def self.id_of(node)
        return node.__send__(:id) if node.is_a?(Node)

        raise HandleError, "expected a node, not a value of class #{node.class}; " \
                           "declare an input or a weight, and upload the value to it"
      end

      # @api private
      def initialize(native, id)
        @native = native
        @id = id
      end

      # Pins this node, and gives a leaf that reads whatever was last computed for it. A plan built
      # on the leaf uses another plan's result without computing it again.
      # @return [Node]
      def stored = apply(:stored, self)

      # @return [Array<Integer>] the shape, given the shapes that the inputs have now
      def shape = @native.shape(id)

      # @return [Symbol]
      def dtype = @native.dtype(id)

      # @return [String, nil] what error messages, summaries and profiles call this node
      attr_reader :name

      def name=(name)
        @native.set_name(id, name)
        @name = name&.to_s
      end

      # Whether the two are the same node of one graph; {eq} compares values.
      def ==(other) = other.is_a?(Node) && id.eql?(Node.id_of(other))
      alias eql? ==

      def hash = id.hash

      def inspect
        "#<#{self.class} #{dtype} #{shape}>"
      rescue Error => e
        "#<#{self.class} (#{e.message})>"
      end

      private

      attr_reader :id

      def apply(op, *arguments)
        arguments.map! { |item| item.is_a?(Array) ? item.map { unwrap(_1) } : unwrap(item) }
        added = @native.apply(op, arguments)
        added.is_a?(Array) ? added.map { Node.new(@native, _1) } : Node.new(@native, added)
      end

      def unwrap(argument) = argument.is_a?(Node) ? Node.id_of(argument) : argument
    end
  end
end
