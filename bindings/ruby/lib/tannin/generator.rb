# frozen_string_literal: true

# Seeds.
module Tannin
  # Random state that plans advance, and that a {Checkpoint} can hold. Dropout, {Tannin.rand} and
  # {Tannin.randn} draw from it, the same on every back end.
  class Generator
    # @api private
    def self.any_seed = Random.rand(1 << 62)

    # @api private
    def self.native(generator)
      return generator.__send__(:native) if generator.is_a?(Generator)

      raise InvalidArgumentError, "generator must be a Tannin::Generator, not " \
                                  "#{Native.describe(generator)}"
    end

    # @param seed [Integer, nil] by default one from Ruby's own generator, so +srand+ governs it
    def initialize(seed: nil)
      @native = Native::Generator.new(seed || Generator.any_seed)
    end

    # Starts again from +seed+, in every compiled function that uses the generator.
    # @return [self]
    def manual_seed(seed)
      Trace.forbid("manual_seed")
      tap { native.reseed(seed) }
    end

    def inspect = "#<#{self.class}>"

    private

    attr_reader :native

    def initialize_copy(_original)
      raise StateError, "a #{self.class} cannot be copied; share it, or make another"
    end
  end

  class << self
    # @return [Generator] the one that dropout, and {rand} and {randn} inside a {compile} block,
    #   use unless they are given another
    def default_generator = @default_generator ||= Generator.new

    # Makes a run repeatable. It seeds the {default_generator}, and with +srand+ Ruby's own, from
    # which the layers' initial weights, and {rand} and {randn} outside a block, take their seeds.
    # @param seed [Integer]
    # @return [Generator] the default one
    def manual_seed(seed) = default_generator.manual_seed(seed).tap { srand(seed) }
  end
end
