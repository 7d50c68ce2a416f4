# frozen_string_literal: true

require_relative "code"
require_relative "reflection"
require_relative "variable"

module Tannin
  class Trace < Recording
    # The variables that a block may read: its own, and those of the Procs and methods that it may
    # call. Any method that the code names is taken to be called on any object that it reaches, as
    # in rapid type analysis. So a loop's counter is among them only if such code mentions it.
    class Reach
      # The most objects and methods to look at, nearest first.
      MAX_STEPS = 20_000
      FILLS = %i[[]= store << push].freeze

      def initialize
        @variables, @objects, @followed, @codes = Array.new(4) { {}.compare_by_identity }
        @generators = {}.compare_by_identity
        @calls = %i[forward method_missing]
        @entered = []
        @pending = []
        @steps = 0
      end

      # @return [Array<Variable>]
      def variables = @variables.values.flat_map(&:values)

      # @return [Array<Array, Hash>] those that the variables lead to
      def collections = @objects.keys.select { _1 in Array | Hash }

      # Whether one of Ruby's random generators has moved since it was reached.
      def drew? = @generators.any? { |random, state| Reflection.state_of(random) != state }

      # How many times the code calls a method of this name.
      def count(name) = @codes.each_value.sum { _1.count(name) }

      # Whether the code may add to a collection, as to a cache.
      def fills? = @calls.intersect?(FILLS)

      # Adds what +block+ may read, with +receiver+ as its +self+.
      def add(block, receiver)
        follow_block(block, receiver)
        @pending.shift.call while @pending.any? && (@steps += 1) <= MAX_STEPS
      end

      private

      def follow_block(block, receiver = nil)
        return visit_all(Reflection.hidden_in(block)) unless (scope = Members.scope_of(block))

        code = follow(block, receiver ||= scope.receiver, scope)
        visit_all(Reflection.hidden_in(block, scope)) if code&.yields?
        return if code

        # It was made of a Method.
        visit(receiver) if receiver in NN::Module
        call_each(receiver, Reflection.own_methods(receiver) { _1 == block.source_location })
      end

      # @return [Code, nil]
      def follow(callable, receiver, scope = nil)
        return unless (iseq = RubyVM::InstructionSequence.of(callable))

        code = @codes[iseq] ||= Code.new(iseq)
        code.variables.each { |name, accesses| mention(name, accesses, receiver, scope) }
        Reflection.each_constant(receiver, code.constants) { |name, own| watch(nil, name) { own } }
        note_generator(Random) if code.draws?
        note_calls(code, receiver)
        code
      end

      def note_calls(code, receiver)
        visit(receiver) if code.passes_self? || (receiver in NN::Module)
        call_each(receiver, code.sends? ? Reflection.own_methods(receiver) : code.own_calls.compact)
        return if (added = code.calls - @calls).empty?

        @calls += added
        @entered.each { call_each(_1, added) }
      end

      def note_generator(random) = @generators[random] ||= Reflection.state_of(random)

      def mention(name, accesses, receiver, scope)
        owner, read = Reflection.variable(name, receiver, scope)
        return if read.nil?

        keyed = accesses.select { Variable.table?(read.call, _1.key) }
        keyed.each { watch_item(owner, name, _1, read) }
        watch(owner, name, &read).mentions << accesses if keyed.size < accesses.size
      end

      # Another item of the collection may be a counter.
      def watch_item(owner, name, access, read)
        key = access.key
        item = watch(owner, "#{name}[#{key.inspect}]") { Variable.item(read.call, key) }
        item.mentions << [access]
      end

      def watch(owner, name, &)
        (@variables[owner] ||= {})[name] ||= Variable.new(owner, name, &).tap { visit(_1.value) }
      end

      def visit_all(objects) = objects.each { visit(_1) }

      def visit(object)
        return if object in Numeric | Symbol | String | true | false | nil | Ops
        return if @objects.key?(object)

        @objects[object] = true
        @pending << -> { enter(object) }
      end

      def enter(object)
        case object
        when Proc then follow_block(object)
        when Method then follow_method(object)
        when Array, Hash then visit_all(Members.items(object))
        when Random then note_generator(object)
        else enter_object(object)
        end
      end

      # The code may also make an instance of a class, for which a blank one stands.
      def enter_object(object)
        visit_all(Members.variables(object).values) if object in NN::Module
        if (blank = Reflection.blank(object))
          visit(blank)
          call_each(blank, [:initialize])
        end
        call_each(object, @calls)
        @entered << object
      end

      def call_each(object, names)
        done = @followed[object] ||= {}
        Reflection.methods_of(object, names).each do |method|
          @pending << -> { follow_method(method) } unless done[method.name]
          done[method.name] = true
        end
      end

      def follow_method(method)
        receiver = method.receiver
        return watch(receiver, method.name, &method) if Reflection.reader?(method)

        code = follow(method, receiver)
        inherited = method.super_method if code&.own_calls&.include?(nil)
        follow_method(inherited) if inherited && Reflection.followed?(inherited)
      end
    end
  end
end
