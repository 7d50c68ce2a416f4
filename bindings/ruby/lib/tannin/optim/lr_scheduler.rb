# frozen_string_literal: true

module Tannin
  module Optim
    # PyTorch's schedulers. Each sets the rate of every parameter group from the rate that the group
    # began with and the count of {Base#step}s. A {Checkpoint} of the optimizer holds both.
    #
    # @example
    #   scheduler = LRScheduler::StepLR.new(optimizer, step_size: 30)
    #   scheduler.step # after each epoch, or after each update
    module LRScheduler
      # What they have in common. An optimizer follows the last one that was made for it.
      class Base
        # @return [Integer] how many times {step} has been called
        attr_reader :last_epoch

        # @return [Array<Float>] the rate that each group began with
        attr_reader :base_lrs

        # The block gives a group's rate from its first one, the count, and the group's index.
        # @api private
        def initialize(optimizer, &rate)
          Trace.forbid("making a scheduler")
          @native = Optimizer.native(optimizer)
          @optimizer = optimizer
          @rate = rate
          # The parts of a SequentialLR are made in a row, and the first has changed the rates.
          previous = optimizer.__send__(:scheduler)
          @base_lrs = previous&.untouched? ? previous.base_lrs : @native.rates.freeze
          move_to(0)
          optimizer.__send__(:scheduler=, self)
        end

        # Counts one more step or epoch, and sets the rates for it.
        # @return [nil]
        def step
          Trace.forbid("a scheduler's step")
          return move_to(last_epoch + 1) if @optimizer.__send__(:scheduler).equal?(self)

          raise StateError, "the optimizer follows a scheduler that was made after this one; " \
                            "step only that one, or join the two with SequentialLR or LambdaLR"
        end

        # @return [Array<Float>] the present rate of each group
        def last_lr = @optimizer.param_groups.map(&:lr)
        alias get_last_lr last_lr

        def inspect = "#<#{self.class} at #{last_epoch}>"

        protected

        attr_reader :rate

        def of?(optimizer) = @optimizer.equal?(optimizer)

        def untouched? = last_epoch.zero? && @first_rates == @native.rates

        private

        def move_to(count)
          @native.set_rates(base_lrs.map.with_index { |base, group| rate.call(base, count, group) })
          @first_rates ||= @native.rates
          @last_epoch = count
          nil
        end

        # A rate goes as its 64 bits, since a Float is wider than a float32.
        def state
          { "last_epoch" => Tannin.parameter(last_epoch, dtype: :int32),
            "base_lrs" => Tannin.parameter(base_lrs.pack("E*").unpack("l<*"), dtype: :int32) }
        end

        def restore(state)
          @last_epoch = state["last_epoch"].item
          @base_lrs = state["base_lrs"].to_a.pack("l<*").unpack("E*").freeze
        end
      end

      # Multiplies the rates by +gamma+ after every +step_size+ steps.
      class StepLR < Base
        def initialize(optimizer, size = nil, step_size: size, gamma: 0.1)
          Setting.integer("step_size", step_size, 1)
          Setting.number("gamma", gamma, 0..)
          super(optimizer) { |base, count| base * (gamma.to_f**(count / step_size)) }
        end
      end

      # Multiplies the rates by +gamma+ as the count reaches each of the +milestones+.
      class MultiStepLR < Base
        def initialize(optimizer, counts = nil, milestones: counts, gamma: 0.1)
          counts = Setting.check("milestones", milestones, Array, "an Array of Integers")
                          .map { Setting.integer("milestones", _1, 0) }
          Setting.number("gamma", gamma, 0..)
          super(optimizer) { |base, count| base * (gamma.to_f**counts.count { _1 <= count }) }
        end
      end

      # Multiplies the rates by +gamma+ at every step.
      class ExponentialLR < StepLR
        def initialize(optimizer, factor = nil, gamma: factor) = super(optimizer, 1, gamma:)
      end

      # Half a cosine down to +eta_min+ in +t_max+ steps. It rises again after that.
      class CosineAnnealingLR < Base
        def initialize(optimizer, steps = nil, t_max: steps, eta_min: 0)
          Setting.integer("t_max", t_max, 1)
          Setting.number("eta_min", eta_min, 0..)
          super(optimizer) do |base, count|
            eta_min + ((base - eta_min) * (1 + Math.cos(Math::PI * count / t_max)) / 2)
          end
        end
      end

      # A straight line from one share of the rates to another in +total_iters+ steps: a warm-up.
      class LinearLR < Base
        def initialize(optimizer, start_factor: 1.0 / 3, end_factor: 1, total_iters: 5)
          { start_factor:, end_factor: }.each { |name, factor| Setting.number(name, factor, 0..1) }
          Setting.integer("total_iters", total_iters, 1)
          super(optimizer) do |base, count|
            done = [count, total_iters].min.fdiv(total_iters)
            base * (start_factor + ((end_factor - start_factor) * done))
          end
        end
      end

      # Multiplies the first rates by what +lr_lambda+ gives for the count.
      class LambdaLR < Base
        # @param lr_lambda [Proc, Array<Proc>] one for all the groups, or one for each; or a block
        def initialize(optimizer, factor = nil, lr_lambda: factor, &block)
          groups = Optimizer.native(optimizer).rates.size
          factors = lr_lambda.is_a?(Array) ? lr_lambda : [lr_lambda || block] * groups
          fits = -> { _1.size == groups && _1.all? { |own| own.respond_to?(:call) } }
          Setting.check("lr_lambda", factors, fits, "a Proc, or one for each of #{groups} groups")
          super(optimizer) do |base, count, group|
            base * Setting.number("the result of lr_lambda", factors[group].call(count), 0..)
          end
        end
      end

      # Rises from +max_lr / div_factor+ to +max_lr+, and then falls to that first rate over
      # +final_div_factor+. The optimizer's own rates do not matter. Step it after each update.
      class OneCycleLR < Base
        # @param max_lr [Numeric, Array<Numeric>] one for all the groups, or one for each
        # @param total_steps [Integer, nil] by default, +epochs * steps_per_epoch+
        # @param pct_start [Numeric] the share of the steps in which the rate rises
        # @param anneal_strategy [Symbol] +:cos+ or +:linear+
        # @param three_phase [Boolean] falls back to the first rate as it rose, and then to the last
        # @param cycle_momentum [Boolean] must be given as +false+, since only a rate can change
        def initialize(optimizer, peak = nil, max_lr: peak, total_steps: nil, epochs: nil,
                       steps_per_epoch: nil, pct_start: 0.3, anneal_strategy: :cos,
                       div_factor: 25, final_div_factor: 1e4, three_phase: false,
                       cycle_momentum: true)
          refuse_momentum if Setting.boolean("cycle_momentum", cycle_momentum)
          peaks = peaks(optimizer, max_lr)
          @total_steps = length(total_steps, epochs, steps_per_epoch)
          @linear = Setting.choice("anneal_strategy", anneal_strategy, %i[cos linear]) == :linear
          first = reciprocal("div_factor", div_factor)
          last = first * reciprocal("final_div_factor", final_div_factor)
          @corners = corners(pct_start, first, last, Setting.boolean("three_phase", three_phase))
          super(optimizer) { |_, count, group| peaks[group] * share(count) }
        end

        private

        def refuse_momentum
          raise InvalidArgumentError, "an optimizer's momentum cannot change, and PyTorch's " \
                                      "OneCycleLR cycles it by default; give cycle_momentum: false"
        end

        def peaks(optimizer, max_lr)
          groups = Optimizer.native(optimizer).rates.size
          peaks = max_lr.is_a?(Array) ? max_lr : [max_lr] * groups
          Setting.check("max_lr", peaks, -> { _1.size == groups }, "one rate, or #{groups} of them")
          peaks.map { Setting.number("max_lr", _1, 0..) }
        end

        def length(total_steps, epochs, steps_per_epoch)
          return Setting.integer("total_steps", total_steps, 1) if total_steps || epochs.nil?

          { epochs:, steps_per_epoch: }.map { |name, own| Setting.integer(name, own, 1) }.reduce(:*)
        end

        def reciprocal(name, factor)
          1.0 / Setting.check(name, Setting.number(name, factor), :positive?.to_proc, "above 0")
        end

        # The counts at which the phases begin and end, each with its share of the peak.
        def corners(pct_start, first, last, three_phase)
          top = (Setting.number("pct_start", pct_start, 0..1) * @total_steps) - 1.0
          [[0, first], [top, 1], *([[2 * top, first]] if three_phase), [@total_steps - 1, last]]
        end

        def share(count)
          if count > @total_steps
            raise StateError, "the cycle's #{@total_steps} steps are over; give more total_steps"
          end

          phases = @corners.each_cons(2).to_a
          (start, from), (stop, to) = phases.find { |_, (own, _)| count <= own } || phases.last
          anneal(from, to, stop == start ? 1 : (count - start).fdiv(stop - start))
        end

        # The step after the last update goes past the end, where a line is below 0.
        def anneal(from, to, done)
          done = (1 - Math.cos(Math::PI * done)) / 2 unless @linear
          [from + ((to - from) * done), 0].max
        end
      end

      # Some +schedulers+ in turn. Each but the first begins, from its own step 0, at a milestone.
      class SequentialLR < Base
        def initialize(optimizer, parts = nil, counts = nil, schedulers: parts, milestones: counts)
          check(optimizer, schedulers, milestones)
          phases = schedulers.map { _1.rate }.zip([0, *milestones]) # rubocop:disable Style/SymbolProc
          super(optimizer) do |base, count, group|
            own, start = phases.reverse_each.find { |_, first| first <= count }
            own.call(base, count - start, group)
          end
        end

        private

        def check(optimizer, schedulers, milestones)
          own = ->(list) { (list in [_, *]) && list.all? { (_1 in Base) && _1.of?(optimizer) } }
          Setting.check("schedulers", schedulers, own, "an Array of this optimizer's schedulers")
          count = schedulers.size - 1
          rising = -> { _1.is_a?(Array) && _1.all?(Integer) && _1.size == count && _1.sort == _1 }
          Setting.check("milestones", milestones, rising, "an Array of #{count} rising Integers")
        end
      end
    end
  end
end
