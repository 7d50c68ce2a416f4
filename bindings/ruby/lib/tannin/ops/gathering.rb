# frozen_string_literal: true

module Tannin
  module Ops
    # Selecting by lists of indices in {Indexing#[]}.
    module Gathering
      private

      # Axis +dim+ of the receiver has become axis +view_dim+ of the view.
      def gathered(view, view_dim, index, dim)
        return view.slice(0...0, dim: view_dim) if index.eql?([])

        index = index_of(index, dim)
        rows = view.index_select(view_dim, index)
        view_dim.zero? || index.shape.size == 1 ? rows : rows.unflatten(view_dim, index.shape)
      end

      # The axes of the indices take the place of +dims+ if those are neighbours, and else go first.
      def paired(view, dims, indices)
        others = (0...view.shape.size).to_a - dims
        picked = apply(:index, view.permute(dims + others), indices)
        dims.last - dims.first == dims.size - 1 ? moved(picked, others.size, dims.first) : picked
      end

      # With all but the +last+ so many axes moved to begin at +dim+.
      def moved(picked, last, dim)
        axes = (0...picked.shape.size).to_a
        picked.permute(axes.insert(dim, *axes.shift(axes.size - last)))
      end

      def index_of(indices, dim)
        return check_index(indices) unless indices.is_a?(Array)

        lengths = shape
        integers(indices.map { check_bounds(_1, dim, lengths) % lengths[dim] })
      end

      def check_index(index)
        return index if index.dtype == :int32

        raise DTypeError, "cannot index by #{index.dtype}; give int32 indices, or a bool mask. " \
                          "The opposite of a mask is ~mask, not 1 - mask"
      end

      # A constant vector of int32.
      def integers(list) = apply(:concat, list.map { operand(_1, beside: :int32).reshape(1) }, 0)
    end
  end
end
