# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # What a block or a method mentions, with the blocks inside it, as its bytecode tells. A
    # TracePoint would tell more, but it slows the whole process and discards its JIT code.
    class Code
      # The flag of a call whose receiver is +self+.
      FCALL = 4
      ACCESS = /\A(?:get|set)(local|blockparam|instancevariable|global|classvariable)/
      LOCAL_NAME = /^\d{4,} [gs]et(?:local|blockparam)\w* +"?(\S*?)"?@-?\d/n
      SENDS = %i[send __send__ public_send method].freeze
      DRAWS = %i[sample shuffle shuffle!].freeze
      SMALL_INTEGERS = { putobject_INT2FIX_0_: 0, putobject_INT2FIX_1_: 1 }.freeze

      # @return [Hash{Symbol => Array<Access>}] for each variable that outlives a run, in order
      attr_reader :variables

      # @return [Array<Symbol>]
      attr_reader :constants

      # @param iseq [RubyVM::InstructionSequence]
      def initialize(iseq)
        @variables = {}
        @constants = []
        @symbols = []
        @calls = []
        @own_calls = []
        @selves = 0
        scan(iseq, 0)
      end

      # The methods that it may call on other objects. A Symbol may name one, as in <tt>&:name</tt>.
      def calls = @calls.compact | @symbols

      # Those that it may call on +self+, with +nil+ for +super+.
      def own_calls = @own_calls.intersect?(SENDS) ? @own_calls | @symbols : @own_calls.uniq

      # Whether it may call a method of +self+ by a name that it computes.
      def sends? = @own_calls.intersect?(SENDS - [:method])

      # How many times it calls a method of this name, on any object.
      def count(name) = @calls.count(name) + @own_calls.count(name)

      def yields? = @calls.include?(nil)

      # Whether it may draw from Ruby's own generator.
      def draws?
        @own_calls.include?(:rand) || @calls.intersect?(DRAWS) || constants.include?(:Random)
      end

      # Whether +self+ is also used as a value, on which other code may call anything.
      def passes_self? = @selves > @own_calls.size

      private

      def scan(iseq, depth)
        scan_list(iseq.to_a.last.grep(Array), local_names(iseq), depth)
        iseq.each_child { scan(_1, depth + 1) }
      end

      def scan_list(list, locals, depth)
        list.each_with_index do |(op, *operands), at|
          next note(op, operands) unless (kind = op[ACCESS, 1])

          local = (kind in "local" | "blockparam")
          name = local ? outer(locals.shift, op, operands, depth) : operands.first
          (@variables[name] ||= []) << Access.new(list, at) if name
        end
      end

      # Only the listing has the names of the locals of outer scopes.
      def local_names(iseq) = iseq.disasm.b.split(/^== disasm/)[1].scan(LOCAL_NAME).flatten

      def outer(name, op, operands, depth)
        name.force_encoding(Encoding::UTF_8).scrub.to_sym if (operands[1] || op[-1].to_i) > depth
      end

      def note(op, operands)
        case [op, *operands]
        in [:putself] then @selves += 1
        in [:putobject, Symbol => name] then @symbols << name
        in [:getconstant | :opt_getconstant_path, path, *] then @constants += Array(path) - [:""]
        in [_, { mid:, flag: Integer => flag, orig_argc: _ }, *]
          (flag.anybits?(FCALL) ? @own_calls : @calls) << mid
        else nil
        end
      end

      # One read or write of a variable, with the instructions around it.
      class Access
        def initialize(list, at)
          @list = list
          @at = at
        end

        def read? = !write?

        def write? = op(0).start_with?("set")

        # Whether it is read only for its truth, as by <tt>||=</tt>.
        def test? = op(op(1) == :dup ? 2 : 1).start_with?("branch")

        # Whether it ends a <tt>+=</tt> or a <tt>-=</tt> whose result no op takes.
        def count?
          return write? && sum?(-1) unless op(-1) == :dup

          write? && sum?(-2) && (test? || op(1) == :leave)
        end

        # The key, if it is read only for one item, as in <tt>settings[:beta]</tt>.
        def key
          name, literal = (@list[@at + 1] unless write?)
          return literal if name == :opt_aref_with
          return unless op(2) == :opt_aref

          (name in :putobject | :putstring | :putchilledstring) ? literal : SMALL_INTEGERS[name]
        end

        private

        def sum?(offset) = (op(offset) in :opt_plus | :opt_minus)

        def op(offset) = @list.dig(@at + offset, 0) || :nop
      end
    end
  end
end
