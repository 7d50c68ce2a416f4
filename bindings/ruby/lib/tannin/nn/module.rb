# frozen_string_literal: true

require_relative "members"

module Tannin
  module NN
    # A part of a model. A subclass defines +forward+, and keeps its {Parameter}s and modules in
    # instance variables, alone or in Arrays and Hashes. They take their names from there.
    #
    # @example
    #   class Tower < Tannin::NN::Module
    #     def initialize
    #       super
    #       @floors = Array.new(2) { Tannin::NN::Linear.new(4, 4) }
    #     end
    #
    #     def forward(x) = @floors.reduce(x) { |h, floor| floor.call(h).relu }
    #   end
    #   Tower.new.named_parameters.keys.first # => "floors.0.weight"
    class Module
      # Runs +forward+: at once, or as part of a {Tannin.compile} block.
      def call(...) = forward(...)

      # @return [Proc] a lambda that does what {call} does
      def to_proc = method(:call).to_proc

      # @return [Hash{String => Parameter}] all of them; a shared one only under its first name
      def named_parameters = Members.of(self, Parameter).uniq(&:last).to_h

      # @return [Array<Parameter>] all of them, each once, frozen ones too
      def parameters = named_parameters.values

      # @return [Array<Module>] this one and all that are inside it, each once
      def modules = Members.of(self, Module).map(&:last).uniq(&:object_id)

      # @return [Hash{String => Tensor}] the present values, which training does not change. A
      #   shared parameter is under each of its names. Nothing is copied until it is written.
      def state_dict
        Trace.forbid("state_dict")
        Members.of(self, Parameter).to_h.transform_values { Native.snapshot(_1, Tensor) }
      end

      # Overwrites the parameters, or else raises and changes none. Values are cast to fit, and a
      # shared parameter needs only one of its names.
      # @param state [Hash{String, Symbol => Tensor}] as from {state_dict} or {Tannin.load}
      # @param strict [Boolean] whether a missing or an unexpected name is an error
      # @return [Hash{Symbol => Array<String>}] the +:missing_keys+ and the +:unexpected_keys+
      def load_state_dict(state, strict: true)
        Trace.forbid("load_state_dict")
        State.new(Members.of(self, Parameter).to_h, state).load(Flag.boolean("strict", strict))
      end

      # Sets the mode of this module and all that are inside it. A compiled function follows from
      # its next call, and keeps a trace for each mode.
      # @return [self]
      def train(mode = true) # rubocop:disable Style/OptionalBooleanParameter
        evaluating = !Flag.boolean("mode", mode)
        tap { modules.each { Flag.write(_1, :@evaluating, evaluating, "train or eval") } }
      end

      # +train(false)+, which turns dropout off.
      # @return [self]
      def eval = train(false)

      # @return [Boolean] whether it is in training mode, as it is at first
      def training? = !Flag.read(self, :@evaluating)

      # Sets {Parameter#requires_grad=} on all its parameters; +false+ freezes them.
      # @return [self]
      def requires_grad!(value = true) # rubocop:disable Style/OptionalBooleanParameter
        tap { parameters.each { _1.requires_grad = value } }
      end

      def inspect = "#<#{self.class} with #{parameters.sum(&:numel)} weights>"
    end
  end
end
