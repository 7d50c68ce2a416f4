# frozen_string_literal: true

module Tannin
  # The feed-forward block of a transformer: matmul, GELU, matmul.
  #
  # A model keeps one for each layer. It realizes a plan for each shape of its input, and replays
  # that plan when the shape comes again. Threads that share one take turns.
  #
  # @example
  #   ffn = Tannin::FFN.new(Tannin.randn(768, 3072), Tannin.randn(3072, 768))
  #   ffn.forward(Tannin.randn(8, 768)).out.shape # => [8, 768]
  class FFN
    include Owner

    # The values of one {FFN#forward}. A later one does not change them.
    class Result
      # @return [Tensor] +h w1 + b1+
      attr_reader :pre
      # @return [Tensor] GELU of {pre}, in its tanh form
      attr_reader :hidden
      # @return [Tensor] +hidden w2 + b2+
      attr_reader :out

      # @api private
      def initialize(pre, hidden, out)
        @pre = pre
        @hidden = hidden
        @out = out
      end
    end

    # The weights are copied. Each may be a Tensor or nested Arrays.
    #
    # @param w1 [Tensor, Array] +[d_model, d_ff]+
    # @param w2 [Tensor, Array] +[d_ff, d_model]+
    # @param b1 [Tensor, Array, nil] +[d_ff]+
    # @param b2 [Tensor, Array, nil] +[d_model]+
    # @param device [Symbol, String] one of {Tannin.backends}
    def initialize(w1, w2, b1: nil, b2: nil, device: :cpu)
      tensors = { w1:, w2:, **{ b1:, b2: }.compact }.to_h do |name, data|
        [name, about(name) { Tannin.tensor(data) }]
      end
      @native = Native::FFN.new(*tensors.values_at(:w1, :w2, :b1, :b2), device)
    end

    # Each call is one hit or one miss in {#stats}.
    # @param h [Tensor, Array] +[T, d_model]+, for any +T+ or other leading axes
    # @return [Result]
    def forward(h)
      h = input_for(h) unless h.instance_of?(Tensor)
      pre, hidden, out = @native.forward(h)
      Result.new(pre, hidden, out)
    end

    private

    def input_for(data)
      Reads.check(data, "FFN#forward")
      data.is_a?(Tensor) ? data : about(:h) { Tannin.tensor(data) }
    end
  end
end
