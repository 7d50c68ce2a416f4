# frozen_string_literal: true

require_relative "../members"
require_relative "buffers"
require_relative "copy"
require_relative "rollback"
require_relative "slots"
require_relative "tree"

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
      class << self
        # @api private
        def new(...) = Members.register(super)

        # Ruby's own, except that a variable which holds a {Parameter} goes on holding one. Values
        # of its shape and type are assigned to it, and others make a new parameter.
        def attr_writer(*names)
          names.map do |name|
            define_method(:"#{name}=") { |value| Slots.set(self, :"@#{name}", value) }
          end
        end

        # +attr_reader+ and {attr_writer}.
        def attr_accessor(*names) = attr_reader(*names) + attr_writer(*names)
      end

      # Runs +forward+: at once, or as part of a {Tannin.compile} block.
      def call(...)
        Trace.current&.guards&.enter(Members.register(self))
        forward(...)
      end

      # A module with parameters of its own, which have the values that these have at one moment.
      # Those that are tied, or frozen, are so in the copy. Nothing is copied until it is written.
      # @return [Module]
      def dup = Copy.deepen(self, super)

      # @return [Module] as from {dup}
      def clone(freeze: nil)
        copy = Copy.deepen(self, super(freeze: false))
        freeze || (freeze.nil? && frozen?) ? copy.freeze : copy
      end

      # @return [Proc] a lambda that does what {call} does
      def to_proc = method(:call).to_proc

      # @return [Hash{String => Parameter}] all of them; a shared one only under its first name
      def named_parameters = Slots.distinct(self, &:nil?)

      # @return [Array<Parameter>] all of them, each once, frozen ones too
      def parameters = named_parameters.values

      # Sets an instance variable to a buffer: a frozen {Parameter} that is saved and copied with
      # the module, but is not among its {parameters}. In +forward+, update one with +copy!+.
      # @param name [String, Symbol] the variable's, without its +@+
      # @param value [Tensor, Array, Numeric, nil] what {Tannin.parameter} takes
      # @param persistent [Boolean] whether it is in the {state_dict} and in a {Checkpoint}
      # @return [nil]
      def register_buffer(name, value, persistent: true)
        Buffers.register(self, name, value, persistent)
        nil
      end

      # @param persistent [Boolean] whether to give only those that are saved
      # @return [Hash{String => Parameter}] as {named_parameters}, for the buffers
      def named_buffers(persistent: false)
        Slots.distinct(self) { |saved| persistent ? saved : !saved.nil? }
      end

      # @return [Array<Parameter>] all the buffers, each once
      def buffers = named_buffers.values

      # @return [Array<Module>] this one and all that are inside it, each once
      def modules = Members.of(self, Module).map(&:last).uniq(&:object_id)

      # @return [Hash{String => Tensor}] the values at one moment, which training does not change. A
      #   shared parameter is under each of its names, and buffers are there too. Nothing is copied
      #   until it is written.
      def state_dict
        Trace.forbid("state_dict")
        named = Slots.state(self)
        named.keys.zip(Native.snapshot_all(named.values, Tensor)).to_h
      end

      # Overwrites the parameters and buffers at one moment, or else raises and changes none. Values
      # are cast to fit, and a shared parameter needs only one of its names.
      # @param state [Hash{String, Symbol => Tensor}] as from {state_dict} or {Tannin.load}
      # @param strict [Boolean] whether a missing or an unexpected name is an error
      # @return [Hash{Symbol => Array<String>}] the +:missing_keys+ and the +:unexpected_keys+
      def load_state_dict(state, strict: true)
        Trace.forbid("load_state_dict")
        State.new(Slots.state(self), state).load(Setting.boolean("strict", strict))
      end

      # Sets the mode of this module and all that are inside it. A compiled function follows from
      # its next call, and keeps a trace for each mode.
      # @return [self]
      def train(mode = true) # rubocop:disable Style/OptionalBooleanParameter
        evaluating = !Setting.boolean("mode", mode)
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

      # @return [String] the count of its weights, and then a line for each module inside it, with
      #   the shapes of that one's parameters and its settings
      def inspect = Tree.new(self).to_s

      # For Marshal, which gets the values of one moment.
      # @api private
      def marshal_dump
        [instance_variables.to_h { [_1, instance_variable_get(_1)] }, Rollback.new(self)]
      end

      # @api private
      def marshal_load(dump) = dump.first.each { |name, value| instance_variable_set(name, value) }
    end
  end
end
