# frozen_string_literal: true

# Each op of the table is also a function, as in <tt>Tannin.exp(x)</tt>.
module Tannin
  module Ops
    # What an op of the table takes after its receiver. As in Torch.rb, whatever is optional may be
    # given by keyword, and the first few also by position.
    class Parameters
      def initialize(required, optional, settings, positional)
        @required = required
        @operands = required + optional.size
        @names = optional + settings
        @counts = required..(required + positional)
      end

      # @return [Array(Array, Array)] the operands and the settings, with +nil+ for those left out
      def bind(arguments, keywords)
        check(arguments.size, keywords.keys)
        named = @names.zip(arguments.drop(@required)).map do |name, value|
          next keywords[name] if value.nil?
          next value if keywords[name].nil?

          raise InvalidArgumentError, "#{name} is given twice; leave out #{name}:"
        end
        all = arguments.take(@required) + named
        [all.take(@operands), all.drop(@operands)]
      end

      private

      def check(count, keywords)
        unknown = keywords - @names
        raise ArgumentError, "unknown keyword: #{unknown.first.inspect}" unless unknown.empty?
        return if @counts.cover?(count)

        expected = @counts.size == 1 ? @required : @counts
        raise ArgumentError, "wrong number of arguments (given #{count}, expected #{expected})"
      end
    end

    # A method for each op in the core's table, such as +add+, +exp+, +clamp+ and +sum+.
    # sig/op_table.rbs describes them.
    module Table
      Native::OP_TABLE.each do |name, row|
        parameters = Parameters.new(*row)
        define_method(name) do |*arguments, **keywords|
          operands, settings = parameters.bind(arguments, keywords)
          apply(name, self, *operands.map { operand(_1) }, *settings)
        end
      end

      alias amax max
      alias amin min
    end
  end

  written_by_hand = %i[
    mm bmm softmax log_softmax gather index_select scatter scatter_add masked_select nonzero unique
    bincount histc bernoulli multinomial reshape permute split chunk unbind flip pad
  ]
  (Native::OP_TABLE.keys + written_by_hand).each do |name|
    define_singleton_method(name) do |x, *arguments, **keywords|
      x = arguments.first.coerce(x).first if x.is_a?(Numeric) && arguments.first.is_a?(Ops)
      Ops.receiver("x", x).public_send(name, *arguments, **keywords)
    end
  end
end
