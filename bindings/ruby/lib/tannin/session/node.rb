# frozen_string_literal: true

module Tannin
  class Session
    # A place in a session's graph. Its ops add nodes; {Session#download} gives its value.
    class Node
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

      # The ordinary product: +[.., k]+ times +[k, n]+ gives +[.., n]+.
      # @return [Node]
      def matmul(other) = apply(:matmul, other)

      # The product with the transpose of +weight+: +[.., k]+ and +[n, k]+ give +[.., n]+.
      # @return [Node]
      def linear(weight) = apply(:linear, weight)

      # The sum, with NumPy's broadcasting.
      # @return [Node]
      def +(other) = apply(:add, other)

      # GELU in its tanh form.
      # @return [Node]
      def gelu = apply(:gelu)

      # Pins this node, and gives a leaf that reads whatever was last computed for it. A plan built
      # on the leaf uses another plan's result without computing it again.
      # @return [Node]
      def stored = apply(:stored)

      # @return [Array<Integer>] the shape, given the shapes that the inputs have now
      def shape = @native.shape(id)

      # @return [Symbol]
      def dtype = @native.dtype(id)

      # @return [String, nil] what error messages call this node
      attr_reader :name

      def name=(name)
        @native.set_name(id, name)
        @name = name&.to_s
      end

      def inspect
        "#<#{self.class} #{dtype} #{shape}>"
      rescue Error => e
        "#<#{self.class} (#{e.message})>"
      end

      private

      attr_reader :id

      def apply(operation, *others)
        Node.new(@native, @native.public_send(operation, id, *others.map { Node.id_of(_1) }))
      end
    end
  end
end
