# frozen_string_literal: true

require_relative "session/inspection"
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
    include Inspection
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
    # @param plan_capacity [Integer, nil] the most plans to keep; by default 32, and up to 1,024
    #   while they take under 256 MiB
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

    # A constant with no axes. Its value is part of the plan; for one that changes, use an {input}.
    # @param dtype [Symbol] +:float32+ or +:int32+
    # @return [Node]
    def scalar(value, dtype: :float32) = Node.new(@native, @native.apply(:scalar, [value, dtype]))

    # A node that draws new values on every compute, from the uniform distribution on [0, 1).
    # @return [Node]
    def rand(shape, generator: Tannin.default_generator) = random(:rand, shape, generator)

    # As {rand}, from the standard normal distribution.
    # @return [Node]
    def randn(shape, generator: Tannin.default_generator) = random(:randn, shape, generator)

    # As {rand}, for int32 values from +low+ up to +high+, which is left out.
    # @return [Node]
    def randint(low, high, shape, generator: Tannin.default_generator)
      random(:randint, low, high, shape, generator)
    end

    # As {rand}, for the +count+ integers from 0 in a random order.
    # @return [Node]
    def randperm(count, generator: Tannin.default_generator) = random(:randperm, count, generator)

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

    # Writes all of an input, a weight or a view of one.
    # @param data [Tensor, Array, Numeric, String] of the node's shape, or a flat Array, or a
    #   binary String of packed values
    # @return [self]
    def upload(node, data) = tap { @native.assign(Node.id_of(node), tensor_for(node, data)) }

    # Reads an input, a weight, a computed root or pin, or a view of one of those.
    # @return [Tensor] a value that later calls do not change
    def download(node) = @native.value(Node.id_of(node))

    # Writes packed bytes into part of an input or a weight.
    # @return [self]
    def tensor_set(node, bytes, offset: 0) = tap { @native.set(Node.id_of(node), bytes, offset) }

    # Reads part of anything that {download} can.
    # @return [String] +size+ bytes
    def tensor_get(node, size:, offset: 0) = @native.get(Node.id_of(node), offset, size)

    # @return [Symbol] the {Buffer#type} that this session's back end computes in
    def buffer_type = @native.buffer_type

    # Moves every weight that is not yet placed into one new buffer. They keep their values, and lie
    # in the order of their declaration, each on a multiple of 64 bytes.
    # @param type [Symbol, String, Device, nil] as for {Buffer.new}; by default, the back end's own
    # @return [Buffer]
    def allocate_weights(type: nil) = @native.allocate_weights(type)

    # Makes the bytes of +buffer+ from +offset+ the storage of +weight+, and so its value.
    # @return [self]
    def place(weight, buffer, offset: 0) = tap { @native.place(Node.id_of(weight), buffer, offset) }

    # Another session can {place} a weight there too, and so share it.
    # @return [Array(Buffer, Integer), nil] the buffer that +weight+ is placed in, and its offset
    def placement(weight) = @native.placement(Node.id_of(weight))

    # Whether the back end has a kernel for the op that makes +node+. If not, it runs on the CPU.
    def supports?(node) = @native.supports(Node.id_of(node))

    # Drops all nodes but the weights, and all plans. The same graph, built again, is a cache hit.
    # @return [self]
    def reset = tap { @native.reset }

    private

    def plan_id = nil

    def leaf(weight, shape, dtype, name)
      Node.new(@native, @native.leaf(weight, shape, dtype)).tap { _1.name = name if name }
    end

    def random(op, *settings, generator)
      Node.new(@native, @native.apply(op, [*settings, Generator.native(generator)]))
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
