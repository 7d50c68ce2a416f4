# frozen_string_literal: true

require_relative "holders"
require_relative "settings"

module Tannin
  class Trace < Recording
    # What a trace took from Ruby's objects, which must stay as it is for a replay to be right: the
    # {Flag}s that it read, the {Settings} of the modules that it used, and whatever leads to a
    # tensor or a module that it used.
    class Guards
      def initialize
        @settings = Settings.new
        # Triples for +Native.variables_hold?+.
        @members = []
        @checks = []
        @flags = {}.compare_by_identity
        @scopes = []
      end

      # Notes that the block has found a {Flag} as it is now.
      def flag(owner, name) = @flags[owner] ||= @settings.pin(owner, name)

      # Notes that the block is about to call a module.
      def enter(layer) = @settings.enter(layer)

      # Notes that a block whose variables are in this Binding is part of the trace.
      def scope(binding) = @scopes << binding

      # Ends the trace, which has used these +tensors+.
      # @return [Holders] theirs
      def finish(tensors)
        holders = Holders.new(tensors + @settings.called)
        holders.each { |holder| watch(holder, holders) }
        # A member that another thread has replaced during the trace is caught here.
        @settings.finish(holders) { |*old| @members.push(*old) if holders.include?(old.last) }
        @scopes.uniq.each { watch_scope(_1, holders) }
        @flags = @scopes = nil
        holders
      end

      def valid? = @settings.unchanged? && !stale?

      # Whether a member has been replaced, so that the trace only keeps old weights alive.
      def stale? = !(Native.variables_hold?(@members) && @checks.all?(&:call))

      private

      def watch(holder, holders)
        case holder
        when NN::Module then watch_module(holder, holders)
        when Array then holder.dup.then { |items| @checks << -> { holder.eql?(items) } }
        when Hash then watch_hash(holder, holders)
        end
      end

      # A member may also come where there was none.
      def watch_module(layer, holders)
        Flag.declare(layer, :@evaluating)
        @members.push(layer, nil, layer.instance_variables.size)
        Members.variables(layer).each do |name, value|
          if value.nil? || holders.include?(value) then @members.push(layer, name, value)
          elsif (value in Array | Hash) && value.empty?
            @members.push(layer, name, value)
            @checks << -> { value.empty? }
          end
        end
      end

      # A Hash of plain tensors is most likely a cache, whose new entries change nothing.
      def watch_hash(hash, holders)
        entries = hash.to_a
        used = entries.select { holders.include?(_1.last) }
        members = entries.any? { _1.last in Parameter | NN::Module }
        @checks << -> { hash.size == entries.size } if members
        @checks << -> { used.all? { |key, value| hash.fetch(key, nil).equal?(value) } }
      end

      def watch_scope(scope, holders)
        scope.local_variables.each do |name|
          next unless holders.leads_on?(value = scope.local_variable_get(name))

          @checks << -> { scope.local_variable_get(name).equal?(value) }
          watch(value, holders) unless value in NN::Module
        end
        watch_receiver(scope.receiver, holders) unless scope.receiver in NN::Module
      end

      def watch_receiver(receiver, holders)
        Members.variables(receiver).each do |name, value|
          next unless holders.leads_on?(value)

          @members.push(receiver, name, value)
          watch(value, holders) unless value in NN::Module
        end
      end
    end
  end
end
