# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # Some tensors and modules, with every module that holds one, however deeply, and the Arrays
    # and Hashes on the way. A block can reach a member without any call that Tannin would see, as
    # in +x.linear(layer.weight)+, so this looks through all the modules there are.
    class Holders
      def initialize(used)
        @parents = {}.compare_by_identity
        @owners = {}.compare_by_identity
        Members.all_modules.each { explore(_1) unless @parents.key?(_1) }
        @found = {}.compare_by_identity
        until used.empty?
          item = used.pop
          used.concat(@parents.fetch(item, [])) unless @found.key?(item)
          @found[item] = true
        end
      end

      def each(&) = @found.each_key(&)

      def include?(item) = @found.key?(item)

      # Whether +item+ is one of them, or is a list with one in it.
      def leads_on?(item)
        return include?(item) unless item in Array | Hash

        Members.items(item).any? { include?(_1) }
      end

      # A tensor's dotted name in the outermost module that holds it, if any does. A member may
      # lead back to a module that it is inside of.
      def name_of(item, below = [])
        holder, name = @owners[item]
        return if holder.nil? || below.any? { _1.equal?(holder) }

        [name_of(holder, [*below, item]), name].compact.join(".")
      end

      private

      def explore(root)
        @parents[root] = []
        pending = [root]
        while (holder = pending.pop)
          Members.parts(holder).each do |name, part|
            @owners[part] ||= [holder, name]
            pending << part unless @parents.key?(part)
            (@parents[part] ||= []) << holder
          end
        end
      end
    end
  end
end
