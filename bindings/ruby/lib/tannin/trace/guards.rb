# frozen_string_literal: true

require_relative "contents"
require_relative "holders"
require_relative "reach"
require_relative "settings"

module Tannin
  class Trace < Recording
    # What a trace took from Ruby's objects, which must stay as it is for a replay to be right: the
    # {Flag}s that it read, the {Settings} of the modules that it used, the {Variable}s in its
    # {Reach}, and whatever leads to a tensor or a module that it used.
    class Guards
      def initialize
        @settings = Settings.new
        # Triples for +Native.variables_hold?+.
        @members = []
        @checks = []
        @flags = {}.compare_by_identity
        @reach = Reach.new
        @blocks = {}.compare_by_identity
        @values = []
        @objects = []
      end

      # Notes that the block has found a {Flag} as it is now.
      def flag(owner, name) = @flags[owner] ||= @settings.pin(owner, name)

      # Notes that the block is about to call a module.
      def enter(layer) = @settings.enter(layer)

      # Notes that a block is about to run as part of the trace, with +receiver+ as its +self+.
      def run(body, block, receiver)
        @reach.add(block, receiver) unless @blocks.key?(body)
        @blocks[body] = receiver
      end

      # Ends the trace, which has used these +tensors+.
      # @return [Holders] theirs
      def finish(tensors)
        holders = Holders.new(tensors + @settings.called)
        holders.each { |holder| watch(holder, holders) }
        # A member that another thread has replaced during the trace is caught here.
        @settings.finish(holders) { |*old| @members.push(*old) if holders.include?(old.last) }
        watch_reach(holders)
        watch_paths(holders)
        @flags = @reach = @blocks = nil
        holders
      end

      def valid? = @values.all?(&:unchanged?) && @settings.unchanged? && !stale?

      # Whether a member has been replaced, so that the trace only keeps old weights alive.
      def stale?
        return true if @single_use

        !(Native.variables_hold?(@members) && @objects.all?(&:same?) && @checks.all?(&:call))
      end

      # The name of what has changed, if it is known.
      def changed
        variable = @values.find { !_1.unchanged? } || @objects.find { !_1.same? }
        @single_use || variable&.name || @settings.changed
      end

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

      # A collection that the block itself has changed, such as a log, is no setting.
      def watch_reach(holders)
        kept, replaced = @reach.variables.partition(&:same?)
        kept.each { watch_variable(_1, holders) if _1.unchanged? }
        # The name of something that the block has changed, and that its next run would depend on.
        @single_use = replaced.find { _1.carried?(@reach) || holders.include?(_1.value) }&.name
        @single_use ||= "a random number of Ruby's" if @reach.drew?
      end

      # A module's settings and members are watched already, but not a tensor that no op has taken.
      def watch_variable(variable, holders)
        @checks << variable.method(:sized?) if variable.sized? && !@reach.fills?
        if !holders.include?(variable.owner) then watch_value(variable, holders)
        elsif (variable.value in Ops) && !holders.include?(variable.value) then @objects << variable
        end
      end

      def watch_value(variable, holders)
        @values << variable if variable.setting?
        @objects << variable if !variable.setting? || holders.leads_on?(variable.value)
      end

      def watch_paths(holders)
        lists = @reach.collections.select { holders.leads_on?(_1) && !holders.include?(_1) }
        lists.each { watch(_1, holders) }
        @blocks.each_value { watch_receiver(_1, holders) unless _1 in NN::Module }
      end

      # The block may reach a member by a name that it computes, as with +send+.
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
