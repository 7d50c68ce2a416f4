# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # The instance variables of modules that may have decided which ops a block recorded. A replay
    # is right only while they have the same values, and they may come back to those.
    class Settings
      # A block can run a module's methods without +call+, so all modules are noted at its start.
      def initialize
        @at_start = {}.compare_by_identity
        Members.all_modules.each { @at_start[_1] = snapshot(_1) }
        @at_call = {}.compare_by_identity
        # Triples of an object, a variable and its value, which is the same object or a deep copy.
        @identical = []
        @equal = []
      end

      # Notes that the block is about to call a module.
      def enter(layer) = @at_call[layer] ||= snapshot(layer)

      def called = @at_call.keys

      # Requires a variable to go on holding the object that it holds now.
      def pin(owner, name) = @identical.push(owner, name, owner.instance_variable_get(name))

      # Ends the trace, and from now on watches the modules among +holders+. What the block itself
      # has changed, such as a count of calls, is no setting.
      # @yield the module, name and old value of each variable that was replaced during the trace
      def finish(holders)
        holders.each do |layer|
          (@at_call[layer] || @at_start[layer])&.each do |name, (value, copy)|
            next yield layer, name, value unless layer.instance_variable_get(name).equal?(value)

            watch(layer, name, value, copy)
          end
        end
        @at_start = @at_call = nil
      end

      def unchanged?
        Native.variables_hold?(@identical) &&
          @equal.all? { |layer, name, copy| copy.eql?(layer.instance_variable_get(name)) }
      end

      # The name of a variable that has changed, if any has.
      def changed
        (@identical.each_slice(3) + @equal)
          .find { |owner, name, old| !old.eql?(owner.instance_variable_get(name)) }&.at(1)
      end

      private

      # Tensors and modules are members, which {Guards} watches.
      def watch(layer, name, value, copy)
        return if value in nil | Ops | NN::Module
        return pin(layer, name) if copy.equal?(value)

        @equal << [layer, name, copy] if copy.eql?(value)
      end

      def snapshot(layer) = Members.variables(layer).transform_values { [_1, Contents.of(_1)] }
    end
  end
end
