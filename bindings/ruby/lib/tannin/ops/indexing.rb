# frozen_string_literal: true

require_relative "masking"

module Tannin
  module Ops
    # Ops that pick places. An +index+ is int32 data, and one that is negative or too large makes
    # the compute fail. Along axis 0 it may have any shape; along another it is read as a vector.
    module Indexing
      include Masking

      # Takes one selector for each of the leading axes: an Integer, which drops its axis; a Range,
      # as for {Shape#slice}; or +true+, for all of it. +nil+ adds an axis. That gives a view.
      # One selector may instead be an int32 +index+ or an Array of Integers, which gathers those
      # places as an embedding does. Integers count from the end if they are negative. Or it may be
      # a bool mask, which selects where it is true: as an Array anywhere, and as a tensor outside
      # {Tannin.compile}.
      #
      # @example
      #   x[-1]                   # the last row
      #   x[true, (0..).step(2)]  # every other column
      #   x[true, [2, 0]]         # two columns
      #   table[tokens]           # [..tokens, width]
      #   x[x > 0]                # a vector of the positive values
      def [](*selectors)
        return with_new_axis(selectors) if selectors.any?(&:nil?)

        check_selectors(selectors)
        dim = selectors.index { mask?(_1) }
        dim ? masked(selectors, dim) : picked(selectors)
      end

      # The places along +dim+ that +index+ names.
      def index_select(dim, index) = by_rows(:get_rows, dim, index)

      # From each row along +dim+, the values that the same row of +index+ names. The other axes of
      # the two are equal.
      def gather(dim, index)
        return apply(:take_along, self, index) if dim == -1

        transposed = [self, index].map { apply(:transpose, _1, dim, -1) }
        apply(:take_along, *transposed).transpose(dim, -1)
      end

      # A copy, with each place of +source+ along +dim+ added where +index+ says. Repeats add up.
      def index_add(dim, index, source) = by_rows(:index_add, dim, index, source)

      # Overwrites the places along +dim+ that +index+ names; of repeats, the last stays. It is a
      # write, like {Shape#copy!}, and its result is all of the receiver.
      def index_copy!(dim, index, source) = by_rows(:set_rows, dim, index, source)

      # @return [Array] the +k+ greatest values along the last axis, greatest first, and their
      #   indices as int32
      def topk(k)
        indices = apply(:top_k_indices, self, k)
        [apply(:take_along, self, indices), indices]
      end

      private

      def with_new_axis(selectors)
        at = selectors.index(&:nil?)
        covered = selectors.first(at).sum { _1.is_a?(Ops) && mask?(_1) ? _1.shape.size : 1 }
        unsqueeze(covered)[*selectors.take(at), true, *selectors.drop(at + 1)]
      end

      def picked(selectors)
        view = viewed(selectors)
        dim = selectors.index { places?(_1) }
        dim ? gathered(view, selectors.first(dim).grep_v(Integer).size, selectors[dim], dim) : view
      end

      # Integers go first, since in a loop they leave the least for each gradient to fill. They go
      # from the last, so that dropping an axis does not renumber those that are left to do.
      def viewed(selectors)
        integers, others = selectors.each_with_index.partition { |own, _| own.is_a?(Integer) }
        view = integers.reverse.reduce(self) { |base, (place, dim)| view_along(base, dim, place) }
        others.each_with_index.reduce(view) do |base, ((selector, _), dim)|
          selector.equal?(true) || places?(selector) ? base : view_along(base, dim, selector)
        end
      end

      def places?(selector) = selector.is_a?(Ops) || selector.is_a?(Array)

      def check_selectors(selectors)
        if selectors.size > shape.size
          raise ShapeError, "shape #{shape} has no axis #{shape.size}; give fewer indices"
        end
        return if selectors.count { places?(_1) } < 2

        raise InvalidArgumentError, "only one axis can take a list of places; index twice for " \
                                    "every combination, or use gather"
      end

      def view_along(base, dim, selector)
        case selector
        when Range, Enumerator::ArithmeticSequence then base.slice(selector, dim:)
        when Integer
          check_place(selector, dim, shape)
          base.slice(selector..selector, dim:).unflatten(dim, [])
        else
          raise InvalidArgumentError, "cannot index by a value of class #{selector.class}; give " \
                                      "an Integer, a Range, true, nil, an Array or int32 indices"
        end
      end

      # Axis +dim+ of the receiver has become axis +view_dim+ of the view.
      def gathered(view, view_dim, index, dim)
        return view.slice(0...0, dim: view_dim) if index.eql?([])

        index = index.is_a?(Array) ? index_from(index, dim) : check_index(index)
        rows = view.index_select(view_dim, index)
        view_dim.zero? || index.shape.size == 1 ? rows : rows.unflatten(view_dim, index.shape)
      end

      def index_from(places, dim)
        lengths = shape
        integers(places.map { check_place(_1, dim, lengths) % lengths[dim] })
      end

      def check_index(index)
        return index if index.dtype == :int32

        raise DTypeError, "cannot index by #{index.dtype}; give int32 indices, or a bool mask. " \
                          "The opposite of a mask is ~mask, not 1 - mask"
      end

      def check_place(place, dim, lengths)
        unless place.is_a?(Integer)
          raise InvalidArgumentError, "an Array of places holds a value of class " \
                                      "#{place.class}; give Integers, or an int32 tensor"
        end
        return place if place.between?(-lengths[dim], lengths[dim] - 1)

        raise ShapeError, "index #{place} is outside axis #{dim} of shape #{lengths}; " \
                          "keep it within #{-lengths[dim]}...#{lengths[dim]}"
      end

      # A constant vector of int32.
      def integers(list) = apply(:concat, list.map { operand(_1, beside: :int32).reshape(1) }, 0)

      # The core indexes the first axis, and a view brings any other there without a copy.
      def by_rows(op, dim, index, *source)
        return apply(op, self, index, *source) if dim.equal?(0) || !index.is_a?(Ops)

        target, *rows = [self, *source].map { apply(:transpose, _1, dim, 0) }
        apply(op, target, apply(:reshape, index, -1), *rows).transpose(dim, 0)
      end
    end
  end
end
