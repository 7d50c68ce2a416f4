# frozen_string_literal: true

module Tannin
  module NN
    # What the layers of an encoder and a decoder share: attention and then a feed-forward network,
    # each part with a residual connection and a norm.
    class TransformerSublayers < Module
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
        make_attention(d_model, nhead, dropout:, bias:, batch_first:, generator:)
        @linear1 = Linear.new(d_model, dim_feedforward, bias:)
        @linear2 = Linear.new(dim_feedforward, d_model, bias:)
        make_norms(d_model, eps:, bias:)
        @dropout = Dropout.new(p: dropout, generator:)
        @activation = callable(activation)
        @nhead = nhead
        @batch_first = batch_first
        @norm_first = Setting.boolean("norm_first", norm_first)
      end

      private

      def make_attention(...) = @self_attn = MultiheadAttention.new(...)

      def make_norms(size, **options)
        @norm1, @norm2 = Array.new(2) { LayerNorm.new(size, **options) }
      end

      def feed_forward(x) = linear2.call(@dropout.call(@activation.call(linear1.call(x))))

      def callable(activation)
        return activation if activation.respond_to?(:call)

        Setting.choice("activation", activation, %i[relu gelu]) == :relu ? ReLU.new : GELU.new
      end

      def residual(x, norm)
        sum = x + @dropout.call(yield(@norm_first ? norm.call(x) : x))
        @norm_first ? sum : norm.call(sum)
      end

      # The batch is an Array of its one length, or of none.
      def batch_and_length(name, x)
        case Ops.receiver(name, x).shape
        in [length, _] then [[], length]
        in [first, second, _] then @batch_first ? [[first], second] : [[second], first]
        else raise ShapeError, "#{name} has shape #{x.shape}; give two axes, or three for a batch"
        end
      end

      # The masks of the input called +name+, as the +mask:+ and the +bias:+ of attention.
      # @param grid [Array<Integer>] the numbers of queries and of keys
      def attention_masks(name, batch, grid, pairs, padding)
        by_head = [batch.reduce(@nhead, :*), *grid]
        by_key = { [*batch, grid.last] => [*batch, 1, 1, grid.last] }
        masks = [fitted("#{name}_mask", pairs, grid => grid, by_head => [*batch, @nhead, *grid]),
                 fitted("#{name}_key_padding_mask", padding, by_key)]
        hiding, added = masks.compact.partition { _1.dtype == :bool }
        { mask: hiding.reduce(:|)&.logical_not, bias: added.reduce(:+) }
      end

      def attend_to_self(name, x, pairs, padding, causal)
        batch, length = batch_and_length(name, x)
        masks = attention_masks(name, batch, [length, length], pairs, padding)
        residual(x, norm1) { self_attn.call(_1, causal:, **masks) }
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
    private_constant :TransformerSublayers

    # Self-attention and then a feed-forward network.
    class TransformerEncoderLayer < TransformerSublayers
      # The masks have PyTorch's names and so its meaning: a bool one hides where it is *true*, and
      # a float one is added to the scores.
      # @param src a batch, or one sequence, +[length, d_model]+
      # @param src_mask +[length, length]+, or +[batch * nhead, length, length]+
      # @param src_key_padding_mask +[batch, length]+, or for one sequence +[length]+
      # @param is_causal [Boolean] hides later keys, with or without a +src_mask+
      # @return the shape of +src+
      def forward(src, src_mask: nil, src_key_padding_mask: nil, is_causal: false)
        causal = Setting.boolean("is_causal", is_causal)
        h = attend_to_self("src", src, src_mask, src_key_padding_mask, causal)
        residual(h, norm2) { feed_forward(_1) }
      end
    end

    # Self-attention, attention to an encoder's output, and then a feed-forward network.
    class TransformerDecoderLayer < TransformerSublayers
      # @return [MultiheadAttention] for the memory
      attr_reader :multihead_attn
      # @return [LayerNorm]
      attr_reader :norm3

      # The masks are as in {TransformerEncoderLayer#forward}: true hides.
      # @param memory the encoder's output, with the batch of +tgt+ and any length
      # @param memory_mask +[tgt's length, memory's]+, or that for each of +batch * nhead+
      # @return the shape of +tgt+
      def forward(tgt, memory, tgt_mask: nil, memory_mask: nil, tgt_key_padding_mask: nil,
                  memory_key_padding_mask: nil, tgt_is_causal: false)
        causal = Setting.boolean("tgt_is_causal", tgt_is_causal)
        masks = attention_masks("memory", *batch_and_grid(tgt, memory), memory_mask,
                                memory_key_padding_mask)
        h = attend_to_self("tgt", tgt, tgt_mask, tgt_key_padding_mask, causal)
        h = residual(h, norm2) { multihead_attn.call(_1, memory, **masks) }
        residual(h, norm3) { feed_forward(_1) }
      end

      private

      def make_attention(...)
        super
        @multihead_attn = MultiheadAttention.new(...)
      end

      def make_norms(...)
        super
        @norm3 = LayerNorm.new(...)
      end

      def batch_and_grid(tgt, memory)
        batches, grid = { tgt:, memory: }.map { |name, x| batch_and_length(name, x) }.transpose
        return [batches.first, grid] if batches.uniq.one?

        raise ShapeError, "tgt has shape #{tgt.shape}, and memory #{memory.shape}; give both one " \
                          "batch, along axis #{@batch_first ? 0 : 1}"
      end
    end

    # What {TransformerEncoder} and {TransformerDecoder} share.
    class TransformerLayerStack < Module
      # @return [Array<Module>]
      attr_reader :layers
      # @return [Module, nil]
      attr_reader :norm

      # @param layer [Module] each layer starts as a copy of it, weights included
      # @param norm [Module, nil] for the last layer's output
      def initialize(layer, num_layers, norm: nil, **others)
        super()
        Setup.refuse(self, others, enable_nested_tensor: false)
        Setup.sizes(num_layers:)
        Setting.check("the layer", layer, Module, "a module")
        @layers = Array.new(num_layers) { layer.dup }
        @norm = (Setting.check("norm", norm, Module, "a module") unless norm.nil?)
      end

      private

      def run_layers(x, *memory, **masks)
        h = layers.reduce(x) { |own, layer| layer.call(own, *memory, **masks) }
        norm ? norm.call(h) : h
      end
    end
    private_constant :TransformerLayerStack

    # A stack of {TransformerEncoderLayer}s.
    class TransformerEncoder < TransformerLayerStack
      # As {TransformerEncoderLayer#forward}, where +mask+ is +src_mask+: true hides.
      def forward(src, mask: nil, src_key_padding_mask: nil, is_causal: false)
        run_layers(src, src_mask: mask, src_key_padding_mask:, is_causal:)
      end
    end

    # A stack of {TransformerDecoderLayer}s.
    class TransformerDecoder < TransformerLayerStack
      # As {TransformerDecoderLayer#forward}.
      def forward(tgt, memory, **masks) = run_layers(tgt, memory, **masks)
    end
  end
end
