# frozen_string_literal: true

module Tannin
  module NN
    # What {RNN}, {LSTM} and {GRU} share. The loop is unrolled, so each length is traced anew.
    #
    # Each layer +K+ has +weight_ih_lK+, +weight_hh_lK+, +bias_ih_lK+ and +bias_hh_lK+, and the same
    # with +_reverse+ for its second direction. Each has a reader and a writer.
    class Recurrent < Module
      KINDS = %w[weight_ih weight_hh bias_ih bias_hh].freeze
      private_constant :KINDS

      # @return [Integer]
      attr_reader :input_size, :hidden_size, :num_layers

      # @param batch_first [Boolean] whether a batch is +[batch, length, input_size]+. By default,
      #   as in PyTorch, it is +[length, batch, input_size]+.
      # @param dropout [Numeric] of the output of each layer but the last
      # @param generator [Generator, nil] as for {Dropout}
      def initialize(input_size, hidden_size, num_layers: 1, bias: true, batch_first: false,
                     dropout: 0, bidirectional: false, generator: nil, **others)
        super()
        Setup.refuse(self, others, proj_size: 0)
        Setup.sizes(input_size:, hidden_size:, num_layers:)
        @input_size = input_size
        @hidden_size = hidden_size
        @num_layers = num_layers
        @batch_first = Setting.boolean("batch_first", batch_first)
        @bidirectional = Setting.boolean("bidirectional", bidirectional)
        @dropout = Dropout.new(p: dropout, generator:)
        make_weights(Setting.boolean("bias", bias))
      end

      # @param input a batch, or one sequence, +[length, input_size]+
      # @param hx the first state, by position or by keyword; by default, zeros. It has the form of
      #   the last state, and each part is +[num_layers * directions, batch, hidden_size]+, whatever
      #   +batch_first+ says. For one sequence it has no batch axis.
      # @return [Array] the last layer's output at each step, with +directions * hidden_size+ in
      #   place of +input_size+, and the last state
      def forward(input, state = nil, hx: nil)
        x = time_major(checked(input))
        output, states = run_layers(x, first_states(one_state(state, hx), x))
        last = states.transpose.map { Tannin.stack(_1) }
        [time_major(output), last.size == 1 ? last.first : last]
      end

      private

      def method_missing(name, *arguments)
        return super unless respond_to_missing?(name) && arguments.size == name.name.count("=")
        return instance_variable_get(:"@#{name}") if arguments.empty?

        Slots.set(self, :"@#{name.name.chop}", arguments.first, for_parameter: true)
      end

      def respond_to_missing?(name, _private = false)
        key = name.name.delete_suffix("=")
        Array.new(@num_layers || 0) { |layer| Array.new(directions) { names(layer, _1) } }
             .flatten.include?(key)
      end

      def directions = @bidirectional ? 2 : 1

      def names(layer, direction) = KINDS.map { "#{_1}_l#{layer}#{"_reverse" if direction == 1}" }

      # Ruby 3.1 lists variables in the order in which any instance first set them. Those that this
      # one lacks are set to nil, so that the order of parameters never depends on other instances.
      def make_weights(bias)
        (0...num_layers).to_a.product([0, 1]) do |layer, direction|
          shapes = direction < directions ? weight_shapes(layer, bias) : []
          names(layer, direction).zip(shapes) do |name, shape|
            instance_variable_set(:"@#{name}", shape && Setup.uniform(shape, hidden_size**-0.5))
          end
        end
      end

      def weight_shapes(layer, bias)
        rows = gate_count * hidden_size
        columns = layer.zero? ? input_size : directions * hidden_size
        [[rows, columns], [rows, hidden_size], *([[rows]] * 2 if bias)]
      end

      def checked(input)
        shape = Ops.receiver("input", input).shape
        fits = (shape.size in 2 | 3) && shape.last == input_size
        return input if fits && shape[time_axis(input)].positive?

        axes = @batch_first ? "batch, length" : "length, batch"
        raise ShapeError, "the input has shape #{shape}; give [#{axes}, #{input_size}] or " \
                          "[length, #{input_size}], with a length of at least 1"
      end

      def time_axis(x) = @batch_first && x.shape.size == 3 ? 1 : 0

      def time_major(x) = time_axis(x).zero? ? x : x.transpose(0, 1)

      # For each layer and direction in turn, the parts of its state.
      def first_states(given, x)
        count = num_layers * directions
        shape = [*x.shape[1...-1], hidden_size]
        return [[Tannin.zeros(shape, device: x.device)] * state_size] * count unless given

        parts = state_parts(given, [count, *shape])
        Array.new(count) { |index| parts.map { _1[index] } }
      end

      def run_layers(x, first)
        last = []
        first.each_slice(directions).with_index do |states, layer|
          x = @dropout.call(x) unless layer.zero?
          scans = states.map.with_index { |state, direction| scan(x, state, layer, direction) }
          outputs, ends = scans.transpose
          x = @bidirectional ? Tannin.cat(outputs, -1) : outputs.first
          last.concat(ends)
        end
        [x, last]
      end

      # One direction of one layer. The input's share of the gates is one product for all steps.
      def scan(x, state, layer, direction)
        w_ih, w_hh, b_ih, b_hh = weights(layer, direction)
        from_input = x.linear(w_ih, b_ih)
        outputs = []
        times(x.shape.first, direction).each do |t|
          state = cell(from_input[t], state.first.linear(w_hh, b_hh), *state)
          outputs[t] = state.first
        end
        [Tannin.stack(outputs), state]
      end

      def weights(*which) = names(*which).map { instance_variable_get(:"@#{_1}") }

      def times(length, direction) = direction.zero? ? length.times : (length - 1).downto(0)
    end
    private_constant :Recurrent

    # The plain recurrent layer. Its state is +h+ alone, and +nonlinearity:+ is +:tanh+ or +:relu+.
    #
    # @example
    #   output, h = RNN.new(8, 16, batch_first: true).call(Tannin.randn(2, 5, 8))
    class RNN < Recurrent
      include RNNGates
    end

    # Long short-term memory. Its state is +[h, c]+, and the rows of its weights are the input,
    # forget, cell and output gates.
    #
    # @example
    #   output, (h, c) = LSTM.new(8, 16, batch_first: true).call(Tannin.randn(2, 5, 8))
    class LSTM < Recurrent
      include LSTMGates

      private

      # Both biases go to every gate alike, so they are added once and not at each step.
      def weights(*)
        w_ih, w_hh, *biases = super
        [w_ih, w_hh, biases.compact.reduce(:+), nil]
      end
    end

    # Gated recurrent units. Its state is +h+ alone, and the rows of its weights are the reset,
    # update and new gates.
    #
    # @example
    #   output, h = GRU.new(8, 16, batch_first: true).call(Tannin.randn(2, 5, 8))
    class GRU < Recurrent
      include GRUGates
    end
  end
end
