# frozen_string_literal: true

module Tannin
  module NN
    # Setting a module's variables, so that one which is for a parameter goes on holding one.
    module Slots
      # By class: the variables that are for parameters, even while they hold nil.
      DECLARED = {}.compare_by_identity

      class << self
        # Gives a layer's class a reader and a writer for each of its parameters.
        def declare(layer_class, *names)
          DECLARED[layer_class] = names.map { :"@#{_1}" }
          layer_class.attr_accessor(*names)
        end

        def set(layer, name, value, for_parameter: declared(layer).include?(name))
          old = layer.instance_variable_get(name)
          if old.is_a?(Parameter) || for_parameter
            Trace.forbid("#{name[1..]}=")
            value = refill(old, value) || make(layer, name, value) unless value in nil | Parameter
          end
          note_replacement(old, value) if (old in Parameter | Module) && !old.equal?(value)
          layer.instance_variable_set(name, value)
        end

        # The parameters and the saved buffers in +root+, under each of their dotted names.
        def state(root) = select(root) { _1 != false }.to_h

        # Those that the block picks, each under its first name. For a parameter the block gets nil,
        # and for a buffer, whether it is saved.
        def distinct(root, &) = select(root, &).uniq { _1.last.__send__(:identity) }.to_h

        private

        def select(root)
          buffers = Buffers.among(Members.of(root, Module).each { |_, layer| restore(layer) })
          Members.of(root, Parameter).select { |name, _| yield buffers[name] }
        end

        def declared(layer)
          DECLARED.select { |owner, _| layer.is_a?(owner) }.values.flatten +
            Buffers.of(layer).keys.map { :"@#{_1}" }
        end

        # A subclass may have put a plain tensor straight into a layer's variable.
        def restore(layer)
          declared(layer).each do |name|
            own = layer.instance_variable_get(name)
            layer.instance_variable_set(name, make(layer, name, own)) if own.instance_of?(Tensor)
          end
        end

        def make(layer, name, value)
          Buffers.of(layer).key?(name[1..]) ? Buffers.make(value) : Tannin.parameter(value)
        end

        # Values that fit go into the parameter that is there, which an optimizer may have.
        def refill(old, value)
          return unless old.is_a?(Parameter)

          value = Tannin.tensor(value, dtype: old.dtype) unless value.is_a?(Tensor)
          return old.assign(value) if fits?(value, old)

          Tannin.parameter(value, device: old.device).tap { _1.requires_grad = old.requires_grad? }
        end

        def fits?(value, old) = value.shape == old.shape && value.dtype == old.dtype && !old.freed?

        def note_replacement(old, new)
          return unless new in Parameter | Module

          before, after = [old, new].map { Members.of(_1, Parameter).map(&:last) }
          replaced = before.map { _1.__send__(:identity) }
                           .reduce(Lineage.of(before)) { |all, own| all | own.replaced }
          after.each { _1.__send__(:identity).replaced |= replaced }
        end
      end
    end
    private_constant :Slots
  end
end
