# frozen_string_literal: true

require_relative "function/body"
require_relative "function/inspection"
require_relative "function/nest"
require_relative "function/program"
require_relative "function/traces"

# Compiling a block of ops.
module Tannin
  # Makes a function of a block of ops. The block runs once for each set of shapes and types, on
  # {Traced} values, and what it recorded is replayed from then on. Its other effects, such as
  # printing, happen only that once.
  #
  # Tensors that the block captures are shared, not copied, and each call sees a {Parameter} as it
  # is then. Writes to parameters happen on every call, in the order in which they were written.
  # The block is traced again when something that it depends on changes: a module's mode, members
  # or settings, what is frozen, or a variable that it reads.
  #
  # @example
  #   w = Tannin.parameter([[1, 2], [3, 4]])
  #   f = Tannin.compile { |x| x.matmul(w).relu }
  #   f.call(Tannin.tensor([[1, 1]])).to_a # => [[4.0, 6.0]]
  # @param device [Symbol, String, Device, nil] one of {Tannin.backends}. By default it is that of
  #   the first argument or captured tensor that is not on the CPU. Finding a captured one takes one
  #   more run of the block.
  # @param plan_capacity [Integer, nil] the most traces to keep; by default 32, and up to 1,024
  #   while they take under 256 MiB. The one used longest ago goes first.
  # @return [Function]
  def self.compile(device: nil, plan_capacity: nil, &block)
    raise InvalidArgumentError, "compile needs a block of ops to trace" unless block

    Function.__send__(:of, block, device, plan_capacity)
  end

  # A block compiled by {Tannin.compile}. Threads may share one: calls with the same shapes take
  # turns, and others run side by side.
  class Function
    include Inspection

    def self.of(block, device, plan_capacity) = new(Body.new(block), device, plan_capacity)
    private_class_method :new, :of

    # @return [Symbol] the back end that it runs on, and that its results are on. If it follows its
    #   tensors, this is that of its latest trace.
    attr_reader :device

    # @api private
    def initialize(body, device, plan_capacity)
      @follows = device.nil?
      @found = :cpu
      Native::Session.new(device ||= :cpu).free
      @device = Native.device_named(device)
      @body = body
      @traces = Traces.new(plan_capacity)
      @workspace = Native::Workspace.new
      @freed = false
    end

    # Arguments and results may be nested in Arrays and Hashes. Tensors and Floats are data, which
    # can change from call to call. Integers, Symbols, Strings, +nil+ and booleans reach the block
    # as they are, and each new one is another trace.
    #
    # Inside another function's block, the ops become part of that function.
    # @return [Object] what the block returned, with a Tensor for each traced value or parameter.
    #   Later calls do not change them. A bool with no axes is +true+ or +false+.
    def call(*arguments, **keywords)
      trace = Trace.current
      return inline(trace, arguments, keywords) if trace

      key = Nest.key(arguments, keywords, data = [])
      program = @traces.hit(key) || program_for(key, arguments, keywords, data)
      program.trace.check(data)
      program.nest(program.trace.call(data, @workspace))
    rescue StateError
      raise unless program&.lost?

      @traces.delete(program)
      retry
    end

    # @return [Proc] a lambda that does what {call} does
    def to_proc = method(:call).to_proc

    # @return [Hash{Symbol => Integer}] the calls that found their trace (+:hits+), the traces made
    #   (+:misses+), those now kept (+:plans+), and the +:bytes+ that it holds for temporaries and
    #   results
    def stats
      check_not_freed
      programs = @traces.programs
      bytes = @workspace.footprint + programs.sum { _1.trace.session.footprint }
      { hits: @traces.hits, misses: @traces.misses, plans: programs.size, bytes: }
    end

    # Releases the memory now rather than at a garbage collection. Results and captured tensors
    # stay valid, and a second call does nothing.
    # @return [nil]
    def free
      raise TraceError, "free would happen only while tracing; call it outside" if Trace.current

      @freed = true
      @traces.clear.each { _1.trace.session.free }
      @workspace.clear
    end

    def inspect = "#<#{self.class} on #{device}#{" (freed)" if @freed}>"

    private

    def receiver = @body.receiver

    # The same function for a copy of the module in which it was made.
    def bound_to(receiver)
      Function.__send__(:new, @body.bound_to(receiver), (device unless @follows), @traces.capacity)
    end

    def initialize_copy(_original)
      raise StateError, "a #{self.class} cannot be copied; share it, or compile another"
    end

    def program_for(key, arguments, keywords, data)
      @traces.fetch(key) do
        check_not_freed
        traced = ->(device) { Program.new(@body, device, arguments, keywords, data) }
        @follows ? following(data, &traced) : traced.call(device)
      end
    end

    # Only a trace shows where the block's own tensors are, so what the last one showed is a guess.
    def following(data)
      given = Recording.device_for(data)
      return yield(@device = given) if given

      program = yield(guess = @found)
      @device = @found = Recording.device_for(program.trace.captured) || :cpu
      @device == guess ? program : yield(@device)
    rescue OtherDevice => e
      raise if given || e.device == :cpu

      yield(@device = e.device)
    end

    def inline(trace, arguments, keywords)
      check_not_freed
      @body.call(arguments, keywords) do |leaf, _name|
        (leaf in Tensor | Traced | Float) ? trace.lift(leaf) : Nest.constant(leaf)
      end
    end

    def check_not_freed
      raise HandleError, "this function was used after free was called; compile another" if @freed
    end
  end
end
