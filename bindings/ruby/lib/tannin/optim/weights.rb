# frozen_string_literal: true

module Tannin
  module Optim
    # What an optimizer trains: parameters, or the weights of one session.
    class Weights
      attr_reader :list

      # Those of all the parameter groups. They keep their names if each has its own.
      def self.join(groups)
        list = groups.flat_map { Gradients.items(_1) }
        named = groups.grep(Hash).reduce({}, :merge)
        new(named.size == list.size ? named : list)
      end

      def initialize(group)
        @list = Gradients.list(group, "parameters").dup.freeze
        @names = group.keys if group.is_a?(Hash)
        @indices = list.each_with_index.reverse_each.to_h
        check_kinds unless nodes?
        list.each_with_index { |weight, index| check(weight, index) }
      end

      # The key that one was given under, if any.
      def name_of(weight) = @names&.fetch(@indices[weight]).to_s

      def nodes? = list.all?(Session::Node)

      # The indices of some of them. Those that are not among them are an error.
      def indices(group, name)
        Gradients.items(group).map do |item|
          @indices[item] ||
            raise(InvalidArgumentError, "#{name} has #{Native.describe(item)} that is not among " \
                                        "the parameters; give an Array of some of them")
        end
      end

      def frozen_indices = nodes? ? [] : list.each_index.reject { list[_1].requires_grad? }

      # One gradient or +nil+ for each weight, in order.
      def align(gradients)
        return by_name(gradients) if gradients.is_a?(Hash)

        given = Gradients.items(gradients)
        return given if given.size == list.size

        raise InvalidArgumentError, "#{given.size} gradients for #{list.size} parameters; give " \
                                    "one for each, or nil to leave it alone"
      end

      private

      def label(index) = "parameter #{(@names ? @names[index] : index).inspect}"

      def check_kinds
        return unless (index = list.index { !_1.is_a?(Parameter) })

        raise InvalidArgumentError, "#{label(index)} is a #{list[index].class}; make each with " \
                                    "Tannin.parameter, or else each with Session#weight"
      end

      def check(weight, index)
        unless weight.dtype == :float32
          raise DTypeError, "#{label(index)} is #{weight.dtype}; train float32 ones, and leave " \
                            "the others out"
        end
        return if @indices[weight] == index

        raise InvalidArgumentError, "#{label(index)} is also #{label(@indices[weight])}; give " \
                                    "each once"
      end

      def by_name(gradients)
        return gradients.values_at(*@names) if @names&.tally == gradients.keys.tally

        raise InvalidArgumentError, "the gradients are named #{gradients.keys}, and the " \
                                    "parameters #{@names || "have no names"}; give the optimizer " \
                                    "a Hash with the same keys, or give step an Array"
      end
    end
    private_constant :Weights
  end
end
