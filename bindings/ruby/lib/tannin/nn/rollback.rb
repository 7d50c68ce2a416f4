# frozen_string_literal: true

module Tannin
  module NN
    # The end of a module's dump. Marshal reads parameters one by one, so this holds the first
    # values of any that were written meanwhile, and loading puts them back. A dump of a copy would
    # be simpler, but would untie what the module shares with the rest of the dump.
    # Stored dumps have this class's name, and its pairs of a parameter and its values.
    class Rollback
      def initialize(root)
        @parameters = Members.of(root, Parameter).map(&:last).uniq(&:object_id)
        @versions = @parameters.map { Native.version(_1) }
        @values = Native.snapshot_all(@parameters, Tensor)
      end

      def marshal_dump
        written, same = @parameters.zip(@values, @versions).partition do |parameter, _, version|
          Native.version(parameter) != version
        end
        # While it lives, a snapshot makes the next write copy.
        same.each { |_, value| value.free }
        written.map { _1.take(2) }
      end

      def marshal_load(pairs) = pairs.each { |parameter, value| parameter.assign(value) }
    end
    private_constant :Rollback
  end
end
