# frozen_string_literal: true

module Tannin
  # A boolean in an instance variable that decides which ops a block records, such as a module's
  # mode. A trace that has read one is replayed only while it has that value. It starts as false.
  module Flag
    class << self
      def read(owner, name)
        Trace.current&.guards&.flag(owner, name)
        owner.instance_variable_get(name) || false
      end

      # False is kept as nil, which is what a variable that was never set holds.
      def write(owner, name, value, action)
        Trace.forbid(action)
        owner.instance_variable_set(name, value || nil)
      end

      # Makes the variable now, so that the first write does not look like a new member.
      def declare(owner, name)
        return if owner.frozen? || owner.instance_variable_defined?(name)

        owner.instance_variable_set(name, nil)
      end
    end
  end
  private_constant :Flag
end
