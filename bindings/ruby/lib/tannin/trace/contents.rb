# frozen_string_literal: true

require "set"

module Tannin
  class Trace < Recording
    # Deep copies of Strings and collections, by which a later change inside one is noticed.
    class Contents
      # A larger or deeper collection is taken for data, and only its replacement is noticed.
      MAX_ITEMS = 4096
      MAX_DEPTH = 8

      # @return [Object] a copy that is +eql?+ to +value+, or +value+ itself if that has to do
      def self.of(value) = mutable?(value) ? catch(:data) { new.copy(value, 0) } || value : value

      # Comparing contents costs far more on each call than comparing objects does.
      def self.mutable?(value)
        return false unless value in Array | Hash | Set | String
        return true unless value.frozen?

        items = value.is_a?(Hash) ? value.values : value
        items.is_a?(Array) && items.any? { _1 in Array | Hash | Set | String }
      end
      private_class_method :mutable?

      def initialize = @items = 0

      def copy(value, depth)
        case value
        when String then value.dup
        when Array then copies(value.dup, depth) || value
        when Set then value.size > MAX_ITEMS ? throw(:data) : value.dup
        when Hash then copy_hash(value, depth)
        else value
        end
      end

      private

      # Another thread could not add to a Hash while a block went through it.
      def copy_hash(hash, depth)
        throw :data if hash.size > MAX_ITEMS

        own = {}.replace(hash)
        values = copies(own.values, depth)
        values ? own.transform_values! { values.shift } : hash
      end

      # There are none for what holds only plain tensors. That is most likely a cache, whose new
      # entries change nothing.
      def copies(items, depth)
        throw :data if (@items += items.size) > MAX_ITEMS || depth > MAX_DEPTH

        copies = items.map { copy(_1, depth + 1) }
        copies if items.empty? || !items.zip(copies).all? { |item, own| cached?(item, own) }
      end

      def cached?(item, copy)
        (item in Ops | Array | Hash) && !(item in Parameter) && copy.equal?(item)
      end
    end
  end
end
