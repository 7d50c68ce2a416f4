# frozen_string_literal: true

require_relative "gathering"
require_relative "masking"

module Tannin
  module Ops
    # Ops that take indices. An +index+ is int32 data, and one that is negative or too large makes
    # the compute fail. Along axis 0 it may have any shape; along another it is read as a vector.
    module Indexing
      include Gathering
      include Masking

      # Takes one selector for each of the leading axes: an Integer, which drops its axis; a Range,
      # as for {Shape#slice}; or +true+, for all of it. +nil+ adds an axis. That gives a view.
      # A selector may instead be an int32 +index+ or an Array of Integers, which gathers those
      # rows as an embedding does. Integers count from the end if they are negative. Or it may be
      # a bool mask, which selects where it is true: as an Array anywhere, and as a tensor outside
      # {Tannin.compile}. Indices on several axes broadcast against each other and pick one value
      # for each of their elements, as in PyTorch.
      #
      # @example
      #   x[-1]                   # the last row
      #   x[true, (0..).step(2)]  # every other column
      #   x[true, [2, 0]]         # two columns
      #   table[tokens]           # [..tokens, width]
      #   x[rows, columns]        # one value for each pair
      #   x[x > 0]                # a vector of the positive values
      def [](*selectors)
        return with_new_axis(selectors) if selectors.any?(&:nil?)

        check_selectors(selectors)
        dim = selectors.index { mask?(_1) }
        dim ? masked(selectors, dim) : picked(selectors)
      end

      # The slices along +dim+ that +index+ names.
      def index_select(dim, index) = by_rows(:get_rows, dim, index)

      # From each row along +dim+, the values that the same row of +index+ names. The other axes of
      # the two are equal.
      def gather(dim, index)
        return apply(:take_along, self, index) if dim == -1

        transposed = [self, index].map { apply(:transpose, _1, dim, -1) }
        apply(:take_along, *transposed).transpose(dim, -1)
      end

      # A copy, with each slice of +source+ along +dim+ added where +index+ says. Repeats add up.
      def index_add(dim, index, source) = by_rows(:index_add, dim, index, source)

      # Overwrites the slices along +dim+ that +index+ names; of repeats, the last stays. It is a
      # write, like {Shape#copy!}, and its result is all of the receiver.
      def index_copy!(dim, index, source) = by_rows(:set_rows, dim, index, source)

      # A copy, with each value of +src+, or one number, put at the position along +dim+ that
      # +index+ has for it. Of repeats, the last stays.
      def scatter(dim, index, src) = apply(:scatter, self, index, operand(src), dim)

      # As {scatter}, for values that are added there. Repeats add up.
      def scatter_add(dim, index, src) = apply(:scatter_add, self, index, operand(src), dim)

      private

      def with_new_axis(selectors)
        at = selectors.index(&:nil?)
        covered = selectors.first(at).sum { _1.is_a?(Ops) && mask?(_1) ? _1.shape.size : 1 }
        unsqueeze(covered)[*selectors.take(at), true, *selectors.drop(at + 1)]
      end

      def picked(selectors)
        dims = selectors.each_index.select { indices?(selectors[_1]) }
        view = viewed(selectors)
        dims.empty? ? view : listed(view, selectors, dims)
      end

      def listed(view, selectors, dims)
        view_dims = dims.map { selectors.first(_1).grep_v(Integer).size }
        return gathered(view, *view_dims, selectors[*dims], *dims) if dims.one?

        paired(view, view_dims, dims.map { index_of(selectors[_1], _1) })
      end

      # Integers go first, since in a loop they leave the least for each gradient to fill. They go
      # from the last, so that dropping an axis does not renumber those that are left to do.
      def viewed(selectors)
        integers, others = selectors.each_with_index.partition { |own, _| own.is_a?(Integer) }
        view = integers.reverse.reduce(self) { |base, (index, dim)| view_along(base, dim, index) }
        others.each_with_index.reduce(view) do |base, ((selector, _), dim)|
          selector.equal?(true) || indices?(selector) ? base : view_along(base, dim, selector)
        end
      end

      def indices?(selector) = selector.is_a?(Ops) || selector.is_a?(Array)

      def check_selectors(selectors)
        return if selectors.size <= shape.size

        raise ShapeError, "shape #{shape} has no axis #{shape.size}; give fewer indices"
      end

      def view_along(base, dim, selector)
        case selector
        when Range, Enumerator::ArithmeticSequence then base.slice(selector, dim:)
        when Integer
          check_bounds(selector, dim, shape)
          base.slice(selector..selector, dim:).unflatten(dim, [])
        else
          raise InvalidArgumentError, "cannot index by a value of class #{selector.class}; give " \
                                      "an Integer, a Range, true, nil, an Array or int32 indices"
        end
      end

      def check_bounds(index, dim, lengths)
        unless index.is_a?(Integer)
          raise InvalidArgumentError, "an Array of indices holds a value of class " \
                                      "#{index.class}; give Integers, or an int32 tensor"
        end
        return index if index.between?(-lengths[dim], lengths[dim] - 1)

        raise ShapeError, "index #{index} is outside axis #{dim} of shape #{lengths}; " \
                          "keep it within #{-lengths[dim]}...#{lengths[dim]}"
      end

      # The core indexes the first axis, and a view brings any other there without a copy.
      def by_rows(op, dim, index, *source)
        return apply(op, self, index, *source) if dim.equal?(0) || !index.is_a?(Ops)

        target, *rows = [self, *source].map { apply(:transpose, _1, dim, 0) }
        apply(op, target, apply(:reshape, index, -1), *rows).transpose(dim, 0)
      end
    end
  end
end
