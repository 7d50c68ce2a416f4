# frozen_string_literal: true

module Tannin
  module NN
    # Self-attention and then a feed-forward network, each with a residual connection and a norm.
    class TransformerEncoderLayer < Module
      # @return [MultiheadAttention]
      attr_reader :self_attn
      # @return [Linear]
      attr_reader :linear1, :linear2
      # @return [LayerNorm]
      attr_reader :norm1, :norm2

      # @param activation [Symbol, String, Module, Proc] +:relu+, +:gelu+ for the exact GELU as in
      #   PyTorch, or anything to call
      # @param batch_first [Boolean] as for {MultiheadAttention}
      # @param norm_first [Boolean] whether each norm comes before its part, and not after the sum
      # @param generator [Generator, nil] as for {Dropout}
      def initialize(d_model, nhead, dim_feedforward: 2048, dropout: 0.1, activation: :relu,
                     layer_norm_eps: 1e-5, batch_first: false, norm_first: false, bias: true,
                     generator: nil)
        super()
        Setup.sizes(d_model:, nhead:, dim_feedforward:)
        Setup.check_multiple("nhead", nhead, d_model:)
        eps = Setting.number("layer_norm_eps", layer_norm_eps, 0..)
        @self_attn = MultiheadAttention.new(d_model, nhead, dropout:, bias:, batch_first:,
                                                            generator:)
        @linear1 = Linear.new(d_model, dim_feedforward, bias:)
        @linear2 = Linear.new(dim_feedforward, d_model, bias:)
        @norm1, @norm2 = Array.new(2) { LayerNorm.new(d_model, eps:, bias:) }
        @dropout = Dropout.new(p: dropout, generator:)
        @activation = callable(activation)
        @nhead = nhead
        @batch_first = batch_first
        @norm_first = Setting.boolean("norm_first", norm_first)
      end

      # The masks have PyTorch's names and so its meaning: a bool one hides where it is *true*, and
      # a float one is added to the scores.
      # @param src a batch, or one sequence, +[length, d_model]+
      # @param src_mask +[length, length]+, or +[batch * nhead, length, length]+
      # @param src_key_padding_mask +[batch, length]+, or for one sequence +[length]+
      # @param is_causal [Boolean] hides later keys, with or without a +src_mask+
      # @return the shape of +src+
      def forward(src, src_mask: nil, src_key_padding_mask: nil, is_causal: false)
        causal = Setting.boolean("is_causal", is_causal)
        masks = attention_masks(*batch_and_length(src), src_mask, src_key_padding_mask)
        h = residual(src, norm1) { self_attn.call(_1, causal:, **masks) }
        residual(h, norm2) { linear2.call(@dropout.call(@activation.call(linear1.call(_1)))) }
      end

      private

      def callable(activation)
        return activation if activation.respond_to?(:call)

        Setting.choice("activation", activation, %i[relu gelu]) == :relu ? ReLU.new : GELU.new
      end

      def residual(x, norm)
        sum = x + @dropout.call(yield(@norm_first ? norm.call(x) : x))
        @norm_first ? sum : norm.call(sum)
      end

      # The batch is an Array of its one length, or of none.
      def batch_and_length(src)
        case Ops.receiver("src", src).shape
        in [length, _] then [[], length]
        in [first, second, _] then @batch_first ? [[first], second] : [[second], first]
        else raise ShapeError, "src has shape #{src.shape}; give it two axes, or three for a batch"
        end
      end

      # As the +mask:+ and the +bias:+ of attention.
      def attention_masks(batch, length, pairs, padding)
        square = [length, length]
        by_head = [batch.reduce(@nhead, :*), *square]
        by_key = [*batch, length]
        masks = [fitted("src_mask", pairs, square => square, by_head => [*batch, @nhead, *square]),
                 fitted("src_key_padding_mask", padding, by_key => [*batch, 1, 1, length])]
        hiding, added = masks.compact.partition { _1.dtype == :bool }
        { mask: hiding.reduce(:|)&.logical_not, bias: added.reduce(:+) }
      end

      # +layouts+ maps each shape that the mask may have to one that broadcasts to the scores.
      def fitted(name, mask, layouts)
        return if mask.nil?

        if Ops.receiver(name, mask).dtype == :int32
          raise DTypeError, "#{name} is int32; give a bool that is true where a key is hidden, " \
                            "or floats to add to the scores"
        end
        return mask.reshape(layouts[mask.shape]) if layouts.key?(mask.shape)

        raise ShapeError, "#{name} has shape #{mask.shape}; give " \
                          "#{layouts.keys.map(&:to_s).join(" or ")}"
      end
    end

    # A stack of {TransformerEncoderLayer}s.
    class TransformerEncoder < Module
      # @return [Array<Module>]
      attr_reader :layers
      # @return [Module, nil]
      attr_reader :norm

      # @param encoder_layer [Module] each layer starts as a copy of it, weights included
      # @param norm [Module, nil] for the last layer's output
      def initialize(encoder_layer, num_layers, norm: nil, **others)
        super()
        Setup.refuse(self, others, enable_nested_tensor: false)
        Setup.sizes(num_layers:)
        Setting.check("encoder_layer", encoder_layer, Module, "a module")
        @layers = Array.new(num_layers) { encoder_layer.dup }
        @norm = (Setting.check("norm", norm, Module, "a module") unless norm.nil?)
      end

      # As {TransformerEncoderLayer#forward}, where +mask+ is +src_mask+: true hides.
      def forward(src, mask: nil, src_key_padding_mask: nil, is_causal: false)
        masks = { src_mask: mask, src_key_padding_mask:, is_causal: }
        h = layers.reduce(src) { |x, layer| layer.call(x, **masks) }
        norm ? norm.call(h) : h
      end
    end
  end
end
