# frozen_string_literal: true

module Tannin
  # How a tensor shows itself. It never raises, and reads no more than it shows.
  class Tensor
    # The type, the shape, the device, and the values in rows. Of a big tensor, those at the ends of
    # each axis.
    # @return [String]
    def inspect
      rows = readable { Excerpt.new(self).to_s if numel.positive? }.to_s.lines(chomp: true)
      heading = "#{self.class} #{dtype} #{shape} #{device}"
      "#<#{[heading, *rows].join(rows.one? ? " " : "\n  ")}>"
    end
    alias to_s inspect

    private

    def readable
      freed? ? "(freed)" : yield
    rescue Error => e
      "(#{e.message})"
    end

    # The values that fit on a screen, in aligned rows.
    class Excerpt
      # How many values to show at each end of an axis: of a small tensor, or by the number of axes.
      SMALL = 100
      SMALL_EDGE = 5
      EDGES = Hash.new(1).merge(1 => 3, 2 => 3, 3 => 2).freeze

      def initialize(tensor)
        edge = tensor.numel > SMALL ? EDGES[tensor.ndim] : SMALL_EDGE
        @axes = tensor.shape.map { shown(_1, edge) }
        @cells = Native.take(tensor, offsets(tensor.shape)).to_a.map { text(_1) }
        @width = @cells.map(&:size).max
      end

      def to_s = rows(@cells.dup, 0)

      private

      # The indices to show, with nil for a gap.
      def shown(length, edge)
        length > 2 * edge ? [*0...edge, nil, *(length - edge)...length] : [*0...length]
      end

      def offsets(shape)
        shape.zip(@axes).reduce([0]) do |outer, (length, indices)|
          outer.product(indices.compact).map { |offset, index| (offset * length) + index }
        end
      end

      # Five digits. A longer number keeps its exponent, since zeros would pass for its own digits.
      def text(number)
        return number.to_s unless number.is_a?(Float) && number.finite?

        short = format("%.5g", number)
        short.include?("e+") && short.to_r != number ? format("%.4e", number) : short.to_f.to_s
      end

      def rows(cells, depth)
        return cells.shift.rjust(@width) if depth == @axes.size

        separator = depth == @axes.size - 1 ? ", " : ",\n#{" " * (depth + 1)}"
        "[#{@axes[depth].map { _1 ? rows(cells, depth + 1) : "..." }.join(separator)}]"
      end
    end
    private_constant :Excerpt
  end
end
