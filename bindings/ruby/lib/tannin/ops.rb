# frozen_string_literal: true

require_relative "ops/assignment"
require_relative "ops/attention"
require_relative "ops/conv"
require_relative "ops/counting"
require_relative "ops/elementwise"
require_relative "ops/indexing"
require_relative "ops/linalg"
require_relative "ops/logic"
require_relative "ops/loss"
require_relative "ops/norm"
require_relative "ops/sampling"
require_relative "ops/shape"
require_relative "ops/spelling"
require_relative "ops/training"

# The ops that have no one receiver.
module Tannin
  # The ops, by family. Axes count from 0, or from -1 at the end. Float16 and bfloat16 operands give
  # float32 results.
  #
  # A class that includes this provides +dtype+ and a private +apply(op, *arguments)+, which takes
  # the core's name for an op with its operands and settings, and gives the result as an instance.
  module Ops
    include Attention
    include Conv
    include Counting
    include Elementwise
    include Indexing
    include Linalg
    include Logic
    include Loss
    include Norm
    include Sampling
    include Shape
    include Spelling
    include Training

    # As in Torch.rb, an axis is given by position or as +dim:+.
    def self.dim(axis, dim, default = nil)
      raise InvalidArgumentError, "the axis is given twice; leave out dim:" if axis && dim

      [axis, dim, default].compact.first
    end

    # +value+, which must have the ops.
    def self.receiver(name, value)
      return value if value.is_a?(Ops)

      raise InvalidArgumentError, "#{name} must be a tensor or a node, not a value of class " \
                                  "#{value.class}; make one with Tannin.tensor"
    end

    private

    # A number or a boolean as a constant, and anything else as it is. An Integer stays one only
    # beside int32 or bool, so that no cast comes between a float and its scalar.
    def operand(value, beside: nil)
      return apply(:cast, operand(value ? 1 : 0, beside: :int32), :bool) if value in true | false
      return value unless value.is_a?(Numeric)

      integer = value.is_a?(Integer) && ((beside || dtype) in :int32 | :bool)
      apply(:scalar, value, integer ? :int32 : :float32)
    end
  end
  private_constant :Ops

  class << self
    # +parts+ joined along +dim+, by default 0. A float among other types gives float32.
    # @param parts [Array<Tensor, Traced>, Array<Session::Node>]
    # @return [Tensor, Traced, Session::Node]
    def cat(parts, axis = nil, dim: nil)
      apply_to_all("cat", :concat, parts, Ops.dim(axis, dim, 0))
    end
    alias concat cat

    # +parts+, which have one shape, joined along a new axis +dim+, by default 0.
    # @return [Tensor, Traced, Session::Node]
    def stack(parts, axis = nil, dim: nil)
      apply_to_all("stack", :stack, parts, Ops.dim(axis, dim, 0))
    end

    # The sums of products that +equation+ describes, such as <tt>"bij,bjk->bik"</tt>. The operands
    # are multiplied from left to right.
    # @return [Tensor, Traced, Session::Node]
    def einsum(equation, *operands) = apply_to_all("einsum", :einsum, operands.flatten(1), equation)

    # +a+ where +condition+ is true or not 0, and +b+ elsewhere. Two Integers give int32.
    # @param condition [Tensor, Traced, Session::Node, Boolean]
    # @param a [Tensor, Traced, Session::Node, Numeric]
    # @param b [Tensor, Traced, Session::Node, Numeric]
    # @return [Tensor, Traced, Session::Node]
    def where(condition, a, b)
      base = condition
      base = [a, b].grep(Ops).first || tensor(condition) if condition in true | false
      Ops.receiver("condition", base).__send__(:choose, condition, a, b)
    end

    private

    def apply_to_all(name, op, parts, setting)
      unless parts.is_a?(Array) && !parts.empty?
        raise InvalidArgumentError, "#{name} joins an Array of tensors or nodes; " \
                                    "give it at least one"
      end

      Ops.receiver("each part", parts.first).__send__(:apply, op, parts, setting)
    end
  end
end
