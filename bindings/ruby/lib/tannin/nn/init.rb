# frozen_string_literal: true

module Tannin
  module NN
    # PyTorch's initializers. Each overwrites a {Parameter} and gives it back. The random ones draw
    # as {Tannin.rand} does, so {Tannin.manual_seed} governs them unless they have a +generator:+.
    #
    # @example
    #   Init.kaiming_normal!(layer.weight, nonlinearity: :relu)
    #   Init.zeros!(layer.bias)
    module Init
      LINEAR = %i[linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d
                  conv_transpose3d].freeze
      GAINS = LINEAR.to_h { [_1, 1.0] }
                    .merge(sigmoid: 1.0, tanh: 5.0 / 3, relu: Math.sqrt(2), selu: 0.75).freeze
      private_constant :LINEAR, :GAINS

      class << self
        # @return [Parameter]
        def zeros!(tensor) = constant!(tensor, 0)

        # @return [Parameter]
        def ones!(tensor) = constant!(tensor, 1)

        # @return [Parameter] with +val+ everywhere
        def constant!(tensor, val)
          Setting.check("val", val, Numeric, "a number")
          checked(tensor).assign(Tannin.full(tensor.shape, val, dtype: tensor.dtype))
        end

        # @return [Parameter] uniform from +a+ to +b+
        def uniform!(tensor, a: 0.0, b: 1.0, generator: nil)
          Setting.number("b", b, Setting.number("a", a)..)
          draw(:rand, tensor, generator) { (_1 * (b - a).to_f) + a.to_f }
        end

        # @return [Parameter] normal, with this mean and standard deviation
        def normal!(tensor, mean: 0.0, std: 1.0, generator: nil)
          Setting.number("mean", mean)
          Setting.number("std", std, 0..)
          draw(:randn, tensor, generator) { (_1 * std.to_f) + mean.to_f }
        end

        # Glorot and Bengio's: the standard deviation is +gain * sqrt(2 / (fan_in + fan_out))+.
        # @return [Parameter]
        def xavier_uniform!(tensor, gain: 1.0, generator: nil)
          centered_uniform(tensor, xavier_std(tensor, gain), generator)
        end

        # As {xavier_uniform!}, from the normal distribution.
        # @return [Parameter]
        def xavier_normal!(tensor, gain: 1.0, generator: nil)
          normal!(tensor, std: xavier_std(tensor, gain), generator:)
        end

        # He's: the standard deviation is {calculate_gain} over the root of the fan.
        # @param a [Numeric] the negative slope, for +:leaky_relu+
        # @param mode [Symbol, String] +:fan_in+ keeps the variance of the forward pass, and
        #   +:fan_out+ that of the backward one
        # @return [Parameter]
        def kaiming_uniform!(tensor, a: 0, mode: :fan_in, nonlinearity: :leaky_relu, generator: nil)
          centered_uniform(tensor, kaiming_std(tensor, a, mode, nonlinearity), generator)
        end

        # As {kaiming_uniform!}, from the normal distribution.
        # @return [Parameter]
        def kaiming_normal!(tensor, a: 0, mode: :fan_in, nonlinearity: :leaky_relu, generator: nil)
          normal!(tensor, std: kaiming_std(tensor, a, mode, nonlinearity), generator:)
        end

        # @param nonlinearity [Symbol, String] such as +:linear+, +:tanh+ or +:relu+
        # @param param [Numeric] the negative slope, for +:leaky_relu+
        # @return [Float] the factor on a weight's standard deviation that makes up for it
        def calculate_gain(nonlinearity, param: 0.01)
          name = Setting.choice("nonlinearity", nonlinearity, [*GAINS.keys, :leaky_relu])
          GAINS.fetch(name) { Math.sqrt(2.0 / (1 + (Setting.number("param", param)**2))) }
        end

        private

        def checked(tensor)
          Trace.forbid("initializing a parameter")
          return tensor if tensor.is_a?(Parameter)

          raise InvalidArgumentError, "Init overwrites a whole Parameter, not " \
                                      "#{Native.describe(tensor)}; to write a part of one, use " \
                                      "parameter[selectors] = values"
        end

        def draw(distribution, tensor, generator)
          if checked(tensor).dtype in :int32 | :bool
            raise DTypeError, "the parameter is #{tensor.dtype}; random values need a float one"
          end

          tensor.assign(yield(Tannin.public_send(distribution, tensor.shape, generator:)))
        end

        def centered_uniform(tensor, std, generator)
          bound = Math.sqrt(3) * std
          uniform!(tensor, a: -bound, b: bound, generator:)
        end

        def xavier_std(tensor, gain)
          Setting.number("gain", gain, 0..) * Math.sqrt(2.0 / fans(tensor).values.sum)
        end

        def kaiming_std(tensor, slope, mode, nonlinearity)
          fan = fans(tensor).fetch(Setting.choice("mode", mode, %i[fan_in fan_out]))
          calculate_gain(nonlinearity, param: Setting.number("a", slope)) / Math.sqrt(fan)
        end

        # A fan of 0 belongs to a weight with no values, for which any other does as well.
        def fans(tensor)
          outputs, inputs, *kernel = checked(tensor).shape
          unless inputs
            raise ShapeError, "shape #{tensor.shape} has no fan in and fan out, which take two " \
                              "axes; for a bias, use zeros!, uniform! or normal!"
          end

          { fan_in: inputs, fan_out: outputs }.transform_values { [kernel.reduce(_1, :*), 1].max }
        end
      end
    end
  end
end
