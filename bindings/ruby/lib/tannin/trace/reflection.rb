# frozen_string_literal: true

require "objspace"

module Tannin
  class Trace < Recording
    # Finds what the names in some {Code} stand for, without running any of the program's code. An
    # object may have replaced any of Kernel's methods, or may lack them.
    module Reflection
      KERNEL = %i[class method singleton_class singleton_methods instance_variable_get]
               .to_h { [_1, Kernel.instance_method(_1)] }.freeze
      ALLOCATE = Class.instance_method(:allocate)
      HIDDEN_DEPTH = 3
      MODULE_NAME = Module.instance_method(:name)
      # Those methods of a Struct or a Data that may read any member.
      WHOLE = %i[[] dig to_a to_h values each each_pair deconstruct deconstruct_keys].freeze

      class << self
        # @return [Array(Object, Proc), nil] what has the variable, and how to read it
        def variable(name, receiver, scope)
          case name
          when /\A\$[[:alpha:]]\w*\z/ then [nil, global(name)]
          when /\A@@/ then class_variable(name, module_of(receiver))
          when /\A@/ then [receiver, -> { kernel(receiver, :instance_variable_get, name) }]
          else local(name, scope)
          end
        end

        # Yields the path and the value of each constant with one of the +names+, in the modules
        # around +receiver+'s class or in a module that is an earlier one of them.
        def each_constant(receiver, names)
          homes = around(module_of(receiver)) if names.any?
          names.each do |name|
            homes.select { loaded?(_1, name) }.each do |home|
              yield "#{MODULE_NAME.bind_call(home)}::#{name}", (value = home.const_get(name, false))
              homes |= [value] if value in Module
            end
          end
        end

        # @return [Array<Method>] those of +object+ that have these +names+ and are {followed?}
        def methods_of(object, names)
          kind = class_of(object)
          names |= kind.members if record?(object) && names.intersect?(WHOLE)
          names.select { kind.method_defined?(_1) || kind.private_method_defined?(_1) }
               .map { kernel(object, :method, _1) }.select { followed?(_1) }
        end

        # @return [Array<Symbol>] the methods that the program has defined for +object+. A block
        #   picks among them by their file and line.
        def own_methods(object)
          kind = class_of(object)
          (kind.instance_methods + kind.private_instance_methods).select do |name|
            method = kind.instance_method(name)
            own?(method) && (!block_given? || yield(method.source_location))
          end
        end

        # The Procs and Methods that +block+ holds under no name: those that it was composed or
        # curried of, or the one that it yields to from its +scope+.
        def hidden_in(block, scope = nil)
          named = scope&.local_variables&.map { scope.local_variable_get(_1) } || []
          held_by(block, HIDDEN_DEPTH).select { _1 in Proc | Method | Array }
                                      .reject { |code| named.any? { code.equal?(_1) } }
        end

        # An instance of a class that the program has defined, on which +initialize+ has not run.
        def blank(kind)
          return if !(kind in Class) || kind <= NN::Module

          ALLOCATE.bind_call(kind) if own?(kind.instance_method(:initialize))
        rescue TypeError
          nil
        end

        # No public method gives that of Ruby's default generator without a draw.
        def state_of(random) = %i[state left].map { random.__send__(_1) }

        # Of Tannin's methods and those of Ruby's core, only readers give what a program changes.
        def followed?(method) = own?(method) || reader?(method)

        # Whether +attr_reader+ or the like has made it.
        def reader?(method)
          return member?(method) unless method.source_location

          method.arity.zero? && RubyVM::InstructionSequence.of(method).nil?
        end

        private

        def own?(method)
          path, = method.source_location
          path && !Backtrace.internal?(path) && method.owner != Kernel
        end

        def held_by(object, depth)
          inner, plain = ObjectSpace.reachable_objects_from(object)
                                    .partition { _1 in ObjectSpace::InternalObjectWrapper }
          depth.zero? ? plain : plain + inner.flat_map { held_by(_1, depth - 1) }
        end

        def kernel(object, name, ...) = KERNEL[name].bind_call(object, ...)

        def module_of(object) = (object in Module) ? object : kernel(object, :class)

        def class_of(object)
          single = (object in Module) || kernel(object, :singleton_methods).any?
          kernel(object, single ? :singleton_class : :class)
        end

        # Ruby warns of reading one that was never set.
        def global(name)
          TOPLEVEL_BINDING.eval("-> { #{name} if defined?(#{name}) }") # -> { $x if defined?($x) }
        end

        def local(name, scope)
          [scope, -> { scope.local_variable_get(name) }] if scope&.local_variables&.include?(name)
        end

        def record?(object) = (object in Struct) || (defined?(::Data) && (object in ::Data))

        def member?(method)
          record?(method.receiver) && module_of(method.receiver).members.include?(method.name)
        end

        def class_variable(name, kind)
          [kind, -> { kind.class_variable_get(name) if kind.class_variable_defined?(name) }]
        end

        def loaded?(home, name) = home.const_defined?(name, false) && !home.autoload?(name, false)

        # A method's lexical scope is not known, so the names of its class's ancestors stand for it.
        def around(kind) = kind.ancestors | kind.ancestors.flat_map { nesting(_1) } | [Object]

        def nesting(kind)
          home = Object
          MODULE_NAME.bind_call(kind).to_s[/\A[^#]*(?=::)/].to_s.split("::").filter_map do |name|
            home = (home.const_get(name, false) if home && loaded?(home, name))
            home = nil unless home in Module
            home
          end
        end
      end
    end
  end
end
