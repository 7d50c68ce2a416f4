# frozen_string_literal: true

module Tannin
  module NN
    # The settings and the first weights of a layer.
    module Setup
      class << self
        # Every layer with weights begins here.
        def sizes(**sizes)
          Trace.forbid("making a layer")
          sizes.each { |name, size| Setting.integer(name, size, 1) }
        end

        def check_multiple(divisor_name, divisor, **sizes)
          name, size = sizes.find { |_, own| (own % divisor).nonzero? }
          return unless name

          raise InvalidArgumentError, "#{name} is #{size}; make it a multiple of " \
                                      "#{divisor_name}, which is #{divisor}"
        end

        # Refuses the keywords that a layer does not take. Those in +fixed+ are PyTorch's, and may
        # be given the one value that describes the layer.
        def refuse(layer, given, **fixed)
          name, = given.find { |key, value| !fixed.key?(key) || fixed[key] != named(value) }
          return unless name

          cure = fixed.key?(name) ? "only #{name}: #{fixed[name].inspect}" : "no option #{name}"
          raise InvalidArgumentError, "#{layer.class} takes #{cure}; leave it out"
        end

        # Each of +layouts+ names the axes of an input that the layer takes.
        def check_axes(layer, x, *layouts)
          shape = Ops.receiver("x", x).shape
          return if layouts.any? { _1.size == shape.size }

          wanted = layouts.map { "[#{_1.join(", ")}]" }.join(" or ")
          raise ShapeError, "the input has shape #{shape}; give #{layer.class} #{wanted}"
        end

        def uniform(shape, bound) = Tannin.parameter((Tannin.rand(shape) - 0.5) * (2 * bound))

        def full(size, value) = Tannin.parameter(Tannin.full([size], value))

        def scale_and_shift(size, affine)
          Setting.boolean("affine", affine) ? [full(size, 1), full(size, 0)] : [nil, nil]
        end

        # Checks what all convolutions take, and any +more+ sizes.
        def convolution(layer, others, in_channels:, out_channels:, groups:, **more)
          refuse(layer, others, padding_mode: :zeros)
          sizes(in_channels:, out_channels:, **more, groups:)
          check_multiple("groups", groups, in_channels:, out_channels:)
        end

        # The rows and the columns of a kernel, which may be given as one number.
        def kernel(size) = ((size in [_, _]) ? size : [size, size]).each { sizes(kernel_size: _1) }

        # That of a convolution: one number, one for each axis, or a name.
        def padding(padding, stride)
          return Ops::Conv.padding_name(padding, stride) if padding in String | Symbol

          padding.tap { [padding].flatten.each { Setting.integer("padding", _1, 0) } }
        end

        # Of a product that sums over all but the first axis of +shape+.
        def weight_and_bias(shape, bias, outputs = shape.first)
          bound = 1 / Math.sqrt(shape.drop(1).reduce(:*))
          [uniform(shape, bound), (uniform(outputs, bound) if Setting.boolean("bias", bias))]
        end

        private

        def named(value) = value.is_a?(String) ? value.to_sym : value
      end
    end
    private_constant :Setup
  end
end
