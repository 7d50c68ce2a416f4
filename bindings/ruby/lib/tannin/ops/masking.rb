# frozen_string_literal: true

module Tannin
  module Ops
    # Selecting by a mask in {Indexing#[]}, which turns the mask into indices.
    module Masking
      private

      def mask?(selector)
        selector.is_a?(Ops) ? selector.dtype == :bool : (selector in [true | false, *])
      end

      def masked(selectors, dim)
        mask = selectors[dim]
        literal = mask.is_a?(Array)
        refuse_mask unless literal || ((mask in Tensor) && !Trace.current)
        rows, indices = rows_and_indices(literal ? Tannin.tensor(mask) : mask, dim)
        rows[*selectors.take(dim), literal ? indices.to_a : indices, *selectors.drop(dim + 1)]
      end

      # The axes that the mask covers become one.
      def rows_and_indices(mask, dim)
        check_mask(mask, dim)
        [flatten(start_dim: dim, end_dim: dim + mask.ndim - 1), Native.flat_nonzero(mask)]
      end

      def check_mask(mask, dim)
        return if mask.shape.any? && mask.shape == shape[dim, mask.shape.size]

        raise ShapeError, "a mask of shape #{mask.shape} does not fit shape #{shape} from axis " \
                          "#{dim}; give it the lengths of the axes that it selects from"
      end

      def refuse_mask
        raise InvalidArgumentError, "[] cannot select by a comparison or another mask in a " \
                                    "block of Tannin.compile or in a session, where no shape " \
                                    "depends on values; use Tannin.where, or select outside"
      end
    end
  end
end
