# frozen_string_literal: true

# The ways to make a tensor of random values.
module Tannin
  class << self
    # Inside a {compile} block it is an op, which draws new values on every call, unless it has a
    # +seed+.
    # @param seed [Integer, nil] outside a block, by default one from Ruby's own generator, so
    #   +srand+ governs it
    # @param generator [Generator, nil] to draw from in place of a seed; a checkpoint can hold it.
    #   Inside a block, by default {default_generator}.
    # @return [Tensor, Traced] values from the uniform distribution on [0, 1)
    def rand(*shape, seed: nil, generator: nil, device: nil)
      random(:rand, [unsplat(shape)], seed, generator, device)
    end

    # As {rand}.
    # @return [Tensor, Traced] values from the standard normal distribution
    def randn(*shape, seed: nil, generator: nil, device: nil)
      random(:randn, [unsplat(shape)], seed, generator, device)
    end

    # As {rand}, with the shape, the type and the device of +x+, which may also be a node.
    def rand_like(x, **options) = random_like(:rand, x, **options)

    # As {randn}, likewise.
    def randn_like(x, **options) = random_like(:randn, x, **options)

    # As {rand}: +randint(high, shape)+ or +randint(low, high, shape)+.
    # @return [Tensor, Traced] int32 values from +low+ or 0 up to +high+, which is left out
    def randint(low = 0, high, shape, seed: nil, generator: nil, device: nil) # rubocop:disable Style/OptionalArguments
      random(:randint, [low, high, shape], seed, generator, device)
    end

    # As {rand}.
    # @return [Tensor, Traced] the +count+ integers from 0, as int32 in a random order
    def randperm(count, seed: nil, generator: nil, device: nil)
      random(:randperm, [count], seed, generator, device)
    end

    private

    def random_like(op, x, seed: nil, generator: nil)
      unless (x in Ops) && (x.dtype in :float32 | :float16 | :bfloat16)
        raise DTypeError, "#{op}_like needs a tensor of floats; for another, use #{op}(x.shape)"
      end

      drawn = if x in Session::Node
                x.__send__(:apply, :"#{op}_like", x, state(seed, generator, default_generator))
              else
                random(op, [x.shape], seed, generator, Trace.current ? nil : x.device)
              end
      x.dtype == :float32 ? drawn : drawn.to(x.dtype)
    end

    def random(op, settings, seed, generator, device)
      check_source(seed, generator)
      return on(device, drawn_now(op, settings, seed, generator)) if seed || !Trace.current

      drawn = Trace.current.apply(op, [*settings, state(nil, generator, default_generator)])
      device ? drawn.to(device) : drawn
    end

    def drawn_now(op, settings, seed, generator)
      if op in :rand | :randn
        source = generator ? Generator.native(generator) : seed || Generator.any_seed
        return Native.random(*settings, source, op == :randn)
      end

      made_now(op, *settings, state(seed, generator, nil))
    end

    def state(seed, generator, default)
      check_source(seed, generator)
      Generator.native(generator || (default unless seed) || Generator.new(seed:))
    end

    def check_source(seed, generator)
      raise InvalidArgumentError, "give a seed or a generator, not both" if seed && generator
    end
  end
end
