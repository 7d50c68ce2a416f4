# frozen_string_literal: true

module Tannin
  module Ops
    # Matrix products. Leading axes broadcast. Either operand may be a vector, a view, or of a
    # 16-bit type, and none of that costs a copy.
    module Linalg
      # The product with the transpose of +weight+: +[.., k]+ and +[.., n, k]+ give +[.., n]+.
      # Any +bias+ is added to that.
      def linear(weight, added = nil, bias: added)
        apply(:linear, self, weight).then { bias ? _1 + bias : _1 }
      end
    end
  end
end
