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
            value = parameter(value, old) unless value in nil | Parameter
          end
          note_replacement(old, value) if (old in Parameter | Module) && !old.equal?(value)
          layer.instance_variable_set(name, value)
        end

        # The dotted name and the object of each parameter in +root+.
        def parameters(root)
          Members.of(root, Module).each { |_, layer| restore(layer) }
          Members.of(root, Parameter)
        end

        private

        def declared(layer) = DECLARED.select { |owner, _| layer.is_a?(owner) }.values.flatten

        # A subclass may have put a plain tensor straight into a layer's variable.
        def restore(layer)
          declared(layer).each do |name|
            value = layer.instance_variable_get(name)
            layer.instance_variable_set(name, Tannin.parameter(value)) if value.instance_of?(Tensor)
          end
        end

        # Values that fit go into the parameter that is there, which an optimizer may have.
        def parameter(value, old)
          return Tannin.parameter(value) unless old.is_a?(Parameter)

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
