# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that pick places. An +index+ is int32 data, and one that is negative or too large makes
    # the compute fail. Along axis 0 it may have any shape; along another it is read as a vector.
    module Indexing
      # A view, with one selector for each of the leading axes: a Range as for {Shape#slice}, or an
      # Integer, which drops its axis. An int32 +index+ alone gathers rows, as an embedding does.
      #
      # @example
      #   x[-1]                  # the last row
      #   x[0.., (0..).step(2)]  # every other column
      #   table[tokens]          # [..tokens, width]
      def [](*selectors)
        return index_select(0, selectors.first) if selectors in [Ops]

        # From the last, so that dropping an axis does not renumber those that are left to do.
        selectors.each_with_index.reverse_each.reduce(self) do |view, (selector, dim)|
          next view.slice(selector, dim:) unless selector.is_a?(Integer)

          view.slice(selector..selector, dim:).unflatten(dim, [])
        end
      end

      # The places along +dim+ that +index+ names.
      def index_select(dim, index) = by_rows(:get_rows, dim, index)

      # From each row along +dim+, the values that the same row of +index+ names. The other axes of
      # the two are equal.
      def gather(dim, index)
        return apply(:take_along, self, index) if dim == -1

        turned = [self, index].map { apply(:transpose, _1, dim, -1) }
        apply(:take_along, *turned).transpose(dim, -1)
      end

      # A copy, with each place of +source+ along +dim+ added where +index+ says. Repeats add up.
      def index_add(dim, index, source) = by_rows(:scatter_add, dim, index, source)

      # Overwrites the places along +dim+ that +index+ names; of repeats, the last stays. It is a
      # write, like {Shape#copy!}, and its result is all of the receiver.
      def index_copy!(dim, index, source) = by_rows(:set_rows, dim, index, source)

      private

      # The core indexes the first axis, and a view brings any other there without a copy.
      def by_rows(op, dim, index, *source)
        return apply(op, self, index, *source) if dim.equal?(0)

        target, *rows = [self, *source].map { apply(:transpose, _1, dim, 0) }
        apply(op, target, apply(:reshape, index, -1), *rows).transpose(dim, 0)
      end
    end
  end
end
