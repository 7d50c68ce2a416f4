# frozen_string_literal: true

require_relative "flow"
require_relative "weight_names"
require_relative "writes"

module Tannin
  # Ops on tensors, written down as the graph of a session of its own, to be called later.
  class Recording
    include WeightNames
    include Writes

    attr_reader :device, :session

    # Tensors start on the CPU, so one that has been moved says where the work belongs.
    # @return [Symbol, nil]
    def self.device_for(values) = values.grep(Tensor).map(&:device).find { _1 != :cpu }

    def initialize(device)
      @device = device
      @session = Native::Session.new(device)
      @inputs = []
      # It also keeps the tensors alive, and so their memory known to the garbage collector.
      @captured = {}.compare_by_identity
    end

    # Stands for the next argument of each call.
    def input(shape, dtype, name)
      @inputs << @session.leaf(false, shape, dtype)
      traced(@inputs.last, name, Flow.of_argument(@inputs.size - 1))
    end

    # The traced value that stands for a Tensor, or for a Float.
    def lift(value)
      case value
      when Traced then value.recording.equal?(self) ? value : Traced.misplaced
      when Float then apply(:scalar, [value, :float32])
      else @captured[value] ||= capture(value)
      end
    end

    def apply(op, arguments)
      writable = writable_result?(op, arguments.first)
      check_writes(op, arguments, writable)
      added = add(op, arguments.map { unwrap(_1) })
      flow = op == :detach ? Flow::NONE : flow_of(arguments)
      return added.map { traced(_1, name_here, flow) } if added.is_a?(Array)

      traced(added, name_here, flow, writable:)
    end

    # Ends the graph. Each call makes all its writes, and gives the values of +outputs+.
    def finish(outputs)
      @function = @session.function(@inputs, outputs.map { id_of(_1) })
      @outputs = outputs.map { describe(lift(_1)) }
      self
    end

    # @param data [Array<Tensor, Float>] one for each {input}
    # @return [Array<Tensor, Boolean>] a bool with no axes is Ruby's own, which +if+ understands
    def call(data, workspace)
      results = @session.call(@function, data, workspace)
      results.each { _1.__send__(:placed, device) } unless device == :cpu
      at = -1
      results.map! { |result| (finish = @outputs[at += 1]) ? finish.call(result, data) : result }
    end

    def plan = Session::Plan.new(@session, @function.plan)

    # Whether its traced values may be used here.
    def live? = true

    private

    def name_here = nil

    # The parameters that each call changes by descent. Its results are past learning from.
    def trained = Lineage::NONE

    # What each call has to do to a result, if anything.
    def describe(output)
      return ->(result, _) { result.item } if output.shape.empty? && output.dtype == :bool

      inheritance(output.flow)
    end

    def inheritance(flow)
      fixed = (flow.reached | flow.cut_off) - trained
      return if fixed.empty? && flow.arguments.empty?

      ->(result, data) { result.__send__(:derived_from, fixed | (flow.passed(data) - trained)) }
    end

    def flow_of(operands)
      operands.reduce(Flow::NONE) do |flow, operand|
        next flow | flow_of(operand) if operand.is_a?(Array)

        operand.is_a?(Ops) ? flow | lift(operand).flow : flow
      end
    end

    def traced(id, name, flow, writable: false)
      @session.set_name(id, name) if name
      flow = Flow::NONE if !flow.equal?(Flow::NONE) && (@session.dtype(id) in :int32 | :bool)
      Traced.new(self, id, flow, writable)
    end

    def capture(tensor)
      writable = tensor.is_a?(Parameter)
      name = writable ? "parameter" : "tensor"
      traced(@session.bind(tensor, writable), name, Flow.of(tensor), writable:)
    end

    def lift_operand(value)
      return lift(value) unless value.is_a?(Session::Node)

      raise HandleError, "a session's node cannot be used with tensors; download its value, or " \
                         "upload theirs"
    end

    def id_of(value) = lift_operand(value).id

    def unwrap(argument)
      return argument.map { _1.is_a?(Ops) ? id_of(_1) : _1 } if argument.is_a?(Array)

      argument.is_a?(Ops) ? id_of(argument) : argument
    end

    def add(op, arguments)
      naming_weights { @session.apply(op, arguments) }
    rescue HandleError => e
      # An operand is no tensor, and the session's advice is for those who build with nodes.
      complaint = e.message[/[^;]*/].sub("a node", "a tensor")
      raise InvalidArgumentError, "#{complaint}; make one with Tannin.tensor", cause: nil
    end
  end
  private_constant :Recording
end
