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

    # The values of one {FFN#forward}, and all that {FFN#backward} needs of it. A later forward
    # does not change them. A copy that Marshal has made has only the values.
    #
    # @!attribute [r] pre
    #   @return [Tensor] +h w1 + b1+
    # @!attribute [r] hidden
    #   @return [Tensor] GELU of {pre}, in its tanh form
    # @!attribute [r] out
    #   @return [Tensor] +hidden w2 + b2+
    class Result
      include Serializable

      private_class_method :new

      # @return [Hash{Symbol => Array}] the values of the three, for JSON
      def as_json(_options = nil) = { pre:, hidden:, out: }.transform_values(&:as_json)

      # @api private
      def marshal_dump = [pre, hidden, out]

      def inspect
        "#<#{self.class} pre=#{pre.inspect} hidden=#{hidden.inspect} out=#{out.inspect}>"
      end
    end

    # The values of one {FFN#backward}, each shaped like what it is the gradient of.
    #
    # @!attribute [r] h
    #   @return [Tensor] that of the input, and so the +d_out+ of the layer before
    # @!attribute [r] w1
    #   @return [Tensor]
    # @!attribute [r] b1
    #   @return [Tensor, nil] nil if the block has no such bias
    # @!attribute [r] w2
    #   @return [Tensor]
    # @!attribute [r] b2
    #   @return [Tensor, nil] nil if the block has no such bias
    class Gradients < Record
      fields :h, :w1, :b1, :w2, :b2
    end

    # The weights are copied. Each may be a Tensor or nested Arrays.
    #
    # @param w1 [Tensor, Array] +[d_model, d_ff]+
    # @param w2 [Tensor, Array] +[d_ff, d_model]+
    # @param b1 [Tensor, Array, nil] +[d_ff]+
    # @param b2 [Tensor, Array, nil] +[d_model]+
    # @param device [Symbol, String] one of {Tannin.backends}
    def initialize(w1, w2, b1: nil, b2: nil, device: :cpu)
      @native = Native::FFN.new(*weights({ w1:, w2:, **{ b1:, b2: }.compact }, "FFN.new"), device)
    end

    # Each call is one hit or one miss in {#stats}.
    # @param h [Tensor, Array] +[T, d_model]+, for any +T+ or other leading axes
    # @return [Result]
    def forward(h)
      @native.forward(h.instance_of?(Tensor) ? h : tensor(:h, h, "FFN#forward"))
    end

    # The gradients for the forward that gave +result+. It reads +pre+ and +hidden+ where they lie,
    # and computes neither again. Other forwards may have come in between, but no {#assign}. Each
    # call is one hit or one miss in {#stats}.
    #
    # @param result [Result] of this block's {#forward}
    # @param d_out [Tensor, Array] the gradient of +result.out+
    # @return [Gradients]
    def backward(result, d_out)
      unless result.is_a?(Result)
        raise InvalidArgumentError, "result is a #{result.class}; give what forward returned"
      end

      h, w1, b1, w2, b2 = @native.backward(result, tensor(:d_out, d_out, "FFN#backward"))
      Gradients.new(h:, w1:, b1:, w2:, b2:)
    end

    # Copies in new values for the weights that are given: all of them, or on an error none. The
    # plans stay, and earlier results are no good for a {#backward} afterwards.
    #
    # @param w1 [Tensor, Array, nil] like the others, of the shape that it has
    # @param w2 [Tensor, Array, nil]
    # @param b1 [Tensor, Array, nil]
    # @param b2 [Tensor, Array, nil]
    # @return [self]
    def assign(w1: nil, w2: nil, b1: nil, b2: nil)
      @native.assign(*weights({ w1:, w2:, b1:, b2: }.compact, "FFN#assign"))
      self
    end

    private

    def weights(given, action)
      given.to_h { |name, data| [name, tensor(name, data, action)] }.values_at(:w1, :w2, :b1, :b2)
    end

    def tensor(name, data, action)
      Reads.check(data, action)
      data.is_a?(Tensor) ? data : about(name) { Tannin.tensor(data) }
    end
  end
end
