# frozen_string_literal: true

module Tannin
  module NN
    # Which of a module's variables are buffers: saved with the model, but not trained. The module
    # keeps their names, so a copy or a dump of it has them too.
    module Buffers
      REGISTRY = :@registered_buffers

      class << self
        def register(layer, name, value, persistent)
          Trace.forbid("register_buffer")
          valid = -> { (_1 in String | Symbol) && _1.match?(/\A[[:alpha:]_]\w*\z/) }
          name = Setting.check("name", name, valid, "that of a variable, without its @").to_s
          registry = of(layer).merge(name => Setting.boolean("persistent", persistent))
          layer.instance_variable_set(:"@#{name}", value.nil? ? nil : make(value))
          layer.instance_variable_set(REGISTRY, registry.freeze)
        end

        def make(value) = Tannin.parameter(value).tap { _1.requires_grad = false }

        # @return [Hash{String => Boolean}] each of the module's own, and whether it is saved
        def of(layer) = layer.instance_variable_get(REGISTRY) || {}

        # The same for some +layers+, each with its dotted name.
        def among(layers)
          layers.each_with_object({}) do |(path, layer), found|
            of(layer).each { |name, saved| found[path.empty? ? name : "#{path}.#{name}"] = saved }
          end
        end
      end
    end
    private_constant :Buffers
  end
end
