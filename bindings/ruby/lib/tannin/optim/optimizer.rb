# frozen_string_literal: true

module Tannin
  module Optim
    # What all the optimizers have in common. An update happens in place, and one that has begun
    # finishes, whatever interrupts the call.
    #
    # In a {Tannin.compile} block, {minimize}, {accumulate} and {step} happen on every call, and
    # give +nil+. With the weights of a {Session} they give a node, to be made a root.
    class Optimizer
      private_class_method :new

      # @api private
      def self.native(optimizer)
        return optimizer.__send__(:native) if optimizer.is_a?(Optimizer)

        raise InvalidArgumentError, "optimizer must be one of Tannin::Optim's, not " \
                                    "#{Native.describe(optimizer)}"
      end

      # @param parameters [Array, Hash, Parameter, Session::Node] float32 parameters, or the weights
      #   of a session; or an Array of groups, each a Hash with such +params:+ and any settings
      # @param defaults [Hash] the learning rate, and then the settings that the +rule+ takes
      # @param max_norm [Numeric, nil] clips each step's gradients, as {Tannin.clip_grad_norm} does
      # @param no_decay [Array] those of +parameters+ that have no weight decay
      def initialize(rule, parameters, defaults, max_norm:, no_decay:)
        Trace.forbid("making an optimizer")
        groups = ParamGroup.settings(parameters, defaults)
        @weights = Weights.join(groups.map { _1[:params] })
        undecayed = @weights.indices(no_decay || [], "no_decay")
        @native = Native::Optimizer.new(groups.map { native_group(rule, _1) }, max_norm, undecayed)
        @param_groups = Array.new(groups.size) { ParamGroup.new(native, _1, groups[_1]) }.freeze
      end

      # @return [Array<ParamGroup>] one, unless it was given several
      attr_reader :param_groups

      # One step down the gradient of +loss+. A parameter that is frozen, or that the loss does not
      # depend on, is left alone.
      # @param loss [Traced, Session::Node] a single value
      # @return [Session::Node, nil]
      def minimize(loss) = descend(:minimize, loss)

      # Adds the gradient of +loss+ to the {gradients}, for a later {step}.
      # @return [Session::Node, nil]
      def accumulate(loss) = descend(:accumulate, loss).tap { gradients }

      # One step with the +given+ gradients, or else with the accumulated ones, which it then sets
      # to zero. Of those, a parameter is left alone if no {accumulate} has reached it since the
      # last step, and its part is all zero. Outside a block it happens at once.
      # @param given [Array, Hash, Tensor, nil] in the form of the parameters, where +nil+ leaves
      #   one alone
      # @return [Session::Node, nil]
      def step(given = nil)
        given &&= @weights.align(given)
        Gradients.list(given.compact, "gradients") if given
        Trace.current || @weights.nodes? ? add_step(given) : stepper.call(given)
      end

      # The sums of {accumulate}: one vector with no gaps, in the order of the parameters. It can be
      # read or written before the {step}, as by an all-reduce.
      # @return [Parameter]
      def gradients = @gradients ||= native.gradients(Parameter)

      # For each parameter, how many times {accumulate} has reached it since the last {step}. Ranks
      # whose losses use different parameters all-reduce this as they do the {gradients}.
      # @return [Parameter]
      def reached = @reached ||= native.reached(Parameter).tap { gradients }

      # @return [Float] the learning rate of the first group, which is kept as a float32
      def lr = param_groups.first.lr

      # Sets the learning rate of all the groups. It is data, so a schedule needs no new trace.
      # @raise [StateError] if their rates differ; set each one's, or use an {LRScheduler}
      def lr=(lr)
        Trace.forbid("lr=")
        native.set_lr(lr)
      end

      # @return [Integer] how many updates it has made
      def steps
        Trace.forbid("reading steps")
        native.steps
      end

      def inspect = "#<#{self.class}>"

      private

      attr_reader :native, :weights
      attr_accessor :scheduler

      def native_group(rule, settings)
        [Native::Rule.public_send(rule, *settings.except(:lr, :params).values), settings[:lr],
         Gradients.items(settings[:params]).map(&:shape)]
      end

      def initialize_copy(_original)
        raise StateError, "a #{self.class} cannot be copied; share it, or make another"
      end

      # Its gradients are arguments, so that a step outside a block is a replay too.
      def stepper
        @stepper ||= Tannin.compile(device: @weights.list.first.device) { add_step(_1) }
      end

      def descend(op, loss) = add(op, [], Gradients.recorded(loss, op.name))

      def add_step(given)
        return add_accumulated_step unless given

        absent = given.each_index.select { given[_1].nil? }
        add(:step_with, absent, given.zip(@weights.list).map { |own, stand_in| own || stand_in })
      end

      def add_accumulated_step
        return add(:step, []).tap { gradients } if native.gradients? || @weights.nodes?

        raise StateError, "step has no gradients; give it some, or accumulate them first. " \
                          "minimize makes its own step"
      end

      def add(op, absent, *operands)
        Trace.forbid("training a session's weights") if @weights.nodes?
        Trace.current&.keep(self)
        own = native.with_frozen(@weights.frozen_indices | absent)
        # A traced loss knows whether its block is still running.
        base = operands.grep(Ops).first || @weights.list.first
        node = base.__send__(:apply, op, own, @weights.list, *operands)
        node if node.is_a?(Session::Node)
      end
    end
  end
end
