# frozen_string_literal: true

module Tannin
  module Optim
    # Some of an optimizer's parameters, with settings of their own. Only +lr+ can be changed, since
    # the others are part of each compiled step.
    class ParamGroup
      # The settings of each group that an optimizer was given, with its +:params+.
      # @api private
      def self.settings(given, defaults)
        return [defaults.merge(params: given)] unless given.is_a?(Array) && given.any?(Hash)

        given.map.with_index { |group, index| defaults.merge(checked(group, index, defaults.keys)) }
      end

      def self.checked(group, index, known)
        own = group.transform_keys { _1.to_s.to_sym } if group.is_a?(Hash)
        return own if own && own.keys - known == [:params]

        raise InvalidArgumentError, "parameter group #{index} must be a Hash with params: and " \
                                    "any of #{known}; it #{own ? "has #{own.keys}" : "is no Hash"}"
      end
      private_class_method :checked

      # @api private
      def initialize(native, index, settings)
        @native = native
        @index = index
        @settings = settings.merge(params: Gradients.items(settings[:params]).dup.freeze).freeze
      end

      # @return [Array<Parameter, Session::Node>]
      def params = @settings[:params]

      # @return [Float] the learning rate, which is kept as a float32
      def lr
        Trace.forbid("reading lr")
        @native.rates[@index]
      end

      # Sets this group's learning rate. It is data, so it needs no new trace.
      def lr=(lr)
        Trace.forbid("lr=")
        @native.set_rates(@native.rates.tap { _1[@index] = lr })
      end

      # @return [Hash{Symbol => Object}] the settings and the +:params+
      def to_h = @settings.merge(lr:)

      # One of {to_h}.
      def [](name) = to_h[name.to_sym]

      # As {lr=}.
      def []=(name, value)
        unless name.to_s == "lr"
          raise InvalidArgumentError, "only a group's lr can change, not its #{name}; make " \
                                      "another optimizer"
        end

        self.lr = value
      end

      def inspect = "#<#{self.class} of #{params.size} parameters, lr: #{@native.rates[@index]}>"
    end
  end
end
