# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # A place that a block may read, such as a captured local, and what it held before the trace.
    class Variable
      attr_reader :owner, :name, :value

      # For each block or method that mentions it, the {Code::Access}es.
      attr_reader :mentions

      # Whether +value+ is a collection in which looking +key+ up runs no other code.
      def self.table?(value, key = 0)
        case [value, key]
        in [Array, Integer] then value.instance_of?(Array)
        in [Hash, Integer | Symbol | String] then value.instance_of?(Hash) && !value.default_proc
        else false
        end
      end

      def self.item(value, key) = table?(value, key) ? value[key] : value

      # The block reads it.
      def initialize(owner, name, &read)
        @owner = owner
        @name = name
        @read = read
        @copy = Contents.of(@value = read.call)
        @size = size
        @mentions = []
      end

      # Whether it holds the same object.
      def same? = @value.equal?(@read.call)

      # Whether it holds the same object, or a {setting?} that is equal.
      def unchanged? = @copy.equal?(now = @read.call) || (setting? && @copy.eql?(now))

      # Whether it is compared by value. It may then come back to that of an earlier trace.
      def setting?
        !@copy.equal?(@value) || (@value in Numeric | Symbol | String | Range | true | false | nil)
      end

      # Whether it is a collection that has no copy, and that is still as long as it was.
      def sized? = !@size.nil? && size == @size

      # Whether the block, having set it, would find the new value on its next run. That is not so
      # if it only counts its runs, or sets the variable before it reads it, or memoizes a tensor.
      def carried?(reach)
        return attribute_used?(reach) if mentions.empty?
        return false if mentions.any? { _1.first.write? }

        traced? ? mentions.any? { used_before_write?(_1) } : used?(mentions.flatten)
      end

      private

      # A Hash that makes its own entries is a cache.
      def size = (value.size if !setting? && Variable.table?(value))

      # An attribute is read and written by calls.
      def attribute_used?(reach) = !traced? && reach.count(name) > reach.count(:"#{name}=")

      def traced? = @read.call.then { (_1 in Traced) || Members.items(_1).any?(Traced) }

      def used?(accesses) = accesses.count(&:read?) > accesses.count(&:count?)

      def used_before_write?(accesses)
        accesses.take(accesses.rindex(&:write?) || 0).any? { _1.read? && !_1.test? }
      end
    end
  end
end
