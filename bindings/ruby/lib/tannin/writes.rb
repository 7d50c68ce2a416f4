# frozen_string_literal: true

module Tannin
  # What a {Recording} may write to: a parameter, or a view of one.
  module Writes
    VIEWS = %i[reshape flatten unflatten permute transpose slice narrow broadcast_to expand].freeze
    WRITES = %i[copy_into set_rows].freeze

    private

    def check_writes(op, arguments, writable)
      refuse_write if WRITES.include?(op) && !writable
      check_statistics(*arguments) if op == :batch_norm
    end

    def writable_result?(op, base)
      shares = VIEWS.include?(op) || WRITES.include?(op)
      shares && base.is_a?(Ops) && lift_operand(base).writable?
    end

    def check_statistics(*arguments)
      return unless arguments in [_, Ops => mean, Ops => variance, _, _, true, *]
      return if [mean, variance].all? { lift_operand(_1).writable? }

      raise InvalidArgumentError, "in training, batch_norm writes to running_mean and " \
                                  "running_var; make each with Tannin.parameter, or give nil"
    end

    def refuse_write
      raise InvalidArgumentError,
            "only a Parameter can be written; make one with Tannin.parameter. A block of " \
            "Tannin.compile can write one that it captures, or a view of it, but no argument. " \
            "Outside a block a view is a value, so use parameter[...] = value"
    end
  end
  private_constant :Writes
end
