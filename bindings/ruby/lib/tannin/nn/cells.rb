# frozen_string_literal: true

module Tannin
  # Single steps of the recurrent layers.
  module NN
    # The arithmetic of one recurrent step, which a cell and a layer share. Each kind has
    # +gate_count+, and +cell+, which gives the next state's parts. By default that is +h+ alone.
    module Gates
      private

      def state_size = 1
      def named_state(state) = [["h", state]]

      def gates(x) = x.chunk(gate_count, -1)

      def one_state(state, hx)
        raise InvalidArgumentError, "the state is given twice; leave out hx:" if state && hx

        state || hx
      end

      def state_parts(given, shape)
        named_state(given).map do |name, part|
          next part if Ops.receiver(name, part).shape == shape

          raise ShapeError, "#{name} has shape #{part.shape}; for this input, give #{shape}"
        end
      end
    end

    # The input, forget, cell and output gates.
    module LSTMGates
      include Gates

      private

      def gate_count = 4
      def state_size = 2

      def named_state(state)
        %w[h c].zip(Setting.check("the state", state, -> { _1 in [_, _] }, "[h, c]"))
      end

      def cell(from_input, from_state, _h, c)
        input, forget, candidate, output = gates(from_input + from_state)
        c = (forget.sigmoid * c) + (input.sigmoid * candidate.tanh)
        [output.sigmoid * c.tanh, c]
      end
    end

    # The reset, update and new gates.
    module GRUGates
      include Gates

      private

      def gate_count = 3

      def cell(from_input, from_state, h)
        *both, (new_input, new_state) = gates(from_input).zip(gates(from_state))
        reset, update = both.map { _1.reduce(:+).sigmoid }
        candidate = (new_input + (reset * new_state)).tanh
        [candidate + (update * (h - candidate))]
      end
    end

    # No gate but one activation, as in Elman's network.
    module RNNGates
      include Gates

      # @param nonlinearity [Symbol, String] +:tanh+ or +:relu+
      def initialize(input_size, hidden_size, nonlinearity: :tanh, **options)
        super(input_size, hidden_size, **options)
        @nonlinearity = Setting.choice("nonlinearity", nonlinearity, %i[tanh relu])
      end

      private

      def gate_count = 1

      def cell(from_input, from_state, _h) = [(from_input + from_state).public_send(@nonlinearity)]
    end
    private_constant :Gates, :LSTMGates, :GRUGates, :RNNGates

    # What {RNNCell}, {LSTMCell} and {GRUCell} share.
    class RecurrentCell < Module
      # @!attribute weight_ih
      #   @return [Parameter] +[gates * hidden_size, input_size]+
      # @!attribute weight_hh
      #   @return [Parameter] +[gates * hidden_size, hidden_size]+
      # @!attribute bias_ih
      #   @return [Parameter, nil]
      # @!attribute bias_hh
      #   @return [Parameter, nil]
      Slots.declare(self, :weight_ih, :weight_hh, :bias_ih, :bias_hh)

      # @return [Integer]
      attr_reader :input_size, :hidden_size

      def initialize(input_size, hidden_size, bias: true)
        super()
        Setup.sizes(input_size:, hidden_size:)
        @input_size = input_size
        @hidden_size = hidden_size
        uniform = ->(*rest) { Setup.uniform([gate_count * hidden_size, *rest], hidden_size**-0.5) }
        @weight_ih, @weight_hh = [input_size, hidden_size].map(&uniform)
        @bias_ih, @bias_hh = (Array.new(2) { uniform.call } if Setting.boolean("bias", bias))
      end

      # @param input +[batch, input_size]+, or +[input_size]+
      # @param hx the state, by position or by keyword; by default, zeros. Each part has the shape
      #   of +input+, with +hidden_size+ as its last length.
      # @return the next state
      def forward(input, state = nil, hx: nil)
        parts = first_state(one_state(state, hx), Ops.receiver("input", input))
        from_state = parts.first.linear(weight_hh, bias_hh)
        parts = cell(input.linear(weight_ih, bias_ih), from_state, *parts)
        parts.size == 1 ? parts.first : parts
      end

      private

      def first_state(given, input)
        shape = [*input.shape[...-1], hidden_size]
        given ? state_parts(given, shape) : [Tannin.zeros(shape, device: input.device)] * state_size
      end
    end
    private_constant :RecurrentCell

    # One step of an {RNN}. Its state is +h+ alone.
    class RNNCell < RecurrentCell
      include RNNGates
    end

    # One step of an {LSTM}. Its state is +[h, c]+.
    class LSTMCell < RecurrentCell
      include LSTMGates
    end

    # One step of a {GRU}. Its state is +h+ alone.
    class GRUCell < RecurrentCell
      include GRUGates
    end
  end
end
