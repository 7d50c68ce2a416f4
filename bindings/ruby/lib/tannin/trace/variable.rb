# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # A place that a block may read, such as a captured local, and what it held before the trace.
    class Variable
      attr_reader :owner, :name, :value

      # For each block or method that mentions it, the {Code::Access}es.
      attr_reader :mentions

      # The block reads it.
      def initialize(owner, name, &read)
        @owner = owner
        @name = name
        @read = read
        @copy = Contents.of(@value = read.call)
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

      # Whether the block, having set it, would find the new value on its next run. That is not so
      # if it only counts its runs, or sets the variable before it reads it, or memoizes a tensor.
      def carried?
        return false if mentions.any? { _1.first.write? }
        return mentions.any? { used_before_write?(_1) } if traced?(@read.call)

        accesses = mentions.flatten
        accesses.count { !_1.write? } > accesses.count(&:count?)
      end

      private

      def traced?(value) = Members.items(value).any?(Traced) || (value in Traced)

      def used_before_write?(accesses)
        accesses.take(accesses.rindex(&:write?) || 0).any? { !_1.write? && !_1.test? }
      end
    end
  end
end
