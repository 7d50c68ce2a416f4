# frozen_string_literal: true

require_relative "session/node"
require_relative "session/plan"

module Tannin
  # A persistent graph, in the explicit style of the C interface. Threads that share one take turns.
  #
  # @example
  #   session = Tannin::Session.new
  #   x = session.input([1, 2])
  #   y = (x + x).gelu
  #   session.realize(y).upload(x, [[4, 5]]).compute
  #   session.download(y).to_a # => [[8.0, 10.0]]
  class Session
    include Owner

    # Yields a new session, and frees it afterwards.
    # @return [Object] the block's value
    def self.open(**options)
      raise InvalidArgumentError, "open needs a block; without one, use new" unless block_given?

      session = new(**options)
      yield session
    ensure
      session&.free
    end

    # @param device [Symbol, String] one of {Tannin.backends}
    # @param plan_capacity [Integer, nil] the most plans to keep; 32 by default
    def initialize(device: :cpu, plan_capacity: nil)
      @native = Native::Session.new(device)
      @native.set_plan_capacity(plan_capacity) if plan_capacity
    end

    # Declares a tensor that is uploaded before computing, and may be resized.
    # @param name [String, Symbol, nil] what error messages call it
    # @return [Node]
    def input(shape, dtype: :float32, name: nil) = leaf(false, shape, dtype, name)

    # Declares a tensor of fixed shape that starts as zeros and outlives {reset}.
    # @return [Node]
    def weight(shape, dtype: :float32, name: nil) = leaf(true, shape, dtype, name)

    # Pins nodes: from the next compute on they have storage of their own, and can be downloaded.
    # @return [self]
    def set_output(*nodes)
      ids = nodes.map { Node.id_of(_1) }
      # Asking for the types first means that one bad handle leaves all of them unpinned.
      ids.each { @native.dtype(_1) }.each { @native.set_output(_1) }
      self
    end

    # Makes +root+ the result of {compute}, in place of any earlier root, and pins it.
    # @return [self]
    def realize(root) = tap { @native.realize(Node.id_of(root)) }

    # Runs the plan of the realized root. Inputs keep their values.
    # @return [self]
    def compute = tap { @native.compute }

    # Realizes a further plan over the same graph, which computes +roots+ in order and pins them.
    # @return [Plan]
    def plan(*roots) = Plan.new(@native, @native.plan(roots.map { Node.id_of(_1) }))

    # Gives an input a new shape. If that is a change, upload it and compute again.
    # @return [self]
    def resize(input, shape) = tap { @native.resize(Node.id_of(input), shape) }

    # Writes all of an input or a weight.
    # @param data [Tensor, Array, Numeric, String] of the node's shape, or a flat Array, or a
    #   binary String of packed values
    # @return [self]
    def upload(node, data) = tap { @native.assign(Node.id_of(node), tensor_for(node, data)) }

    # Reads an input, a weight, or a computed root or pin.
    # @return [Tensor] a value that later calls do not change
    def download(node) = @native.value(Node.id_of(node))

    # Writes packed bytes into part of an input or a weight.
    # @return [self]
    def tensor_set(node, bytes, offset: 0) = tap { @native.set(Node.id_of(node), bytes, offset) }

    # Reads part of anything that {download} can.
    # @return [String] +size+ bytes
    def tensor_get(node, size:, offset: 0) = @native.get(Node.id_of(node), offset, size)

    # Drops all nodes but the weights, and all plans. The same graph, built again, is a cache hit.
    # @return [self]
    def reset = tap { @native.reset }

    private

    def leaf(weight, shape, dtype, name)
      Node.new(@native, @native.leaf(weight, shape, dtype)).tap { _1.name = name if name }
    end

    def tensor_for(node, data)
      return data if data.is_a?(Tensor)

      shape = node.shape
      dtype = node.dtype
      about(node.name ? "'#{node.name}'" : "upload") do
        # Text is not taken for packed values, whatever its length.
        packed = data.is_a?(String) && data.encoding == Encoding::BINARY
        next Tannin.frombuffer(data, shape:, dtype:) if packed

        flat = data.is_a?(Array) && !data.first.is_a?(Array)
        Tannin.tensor(data, dtype:, shape: (shape if flat))
      end
    end
  end
end
