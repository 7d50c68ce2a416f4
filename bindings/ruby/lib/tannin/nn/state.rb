# frozen_string_literal: true

module Tannin
  module NN
    # A state dict on its way into a module's parameters.
    class State
      LISTED = 8

      def initialize(parameters, state)
        @parameters = parameters
        @values = Files.tensors(state).to_h
      end

      def load(strict)
        report = { missing_keys:, unexpected_keys: @values.keys - @parameters.keys }
        refuse(report) if strict && report.values.any?(&:any?)
        take_snapshots
        assign(names_given.values)
        report
      end

      private

      # Each of +given+ is the names of one parameter.
      def assign(given)
        values = given.map { value_for(_1) }
        Native.assign_all(given.map { @parameters[_1.first] }, values)
        values.each(&:free)
      end

      def names_given = (@parameters.keys & @values.keys).group_by { identity(_1) }

      def identity(name) = @parameters[name].__send__(:identity)

      # The values may be parameters that another thread is training.
      def take_snapshots
        live = @values.select { |name, value| value.is_a?(Parameter) && @parameters.key?(name) }
        @values.update(live.keys.zip(Native.snapshot_all(live.values, Tensor)).to_h)
      end

      def missing_keys
        given = names_given
        @parameters.keys.reject { given.key?(identity(_1)) }
      end

      def value_for(names)
        first, *others = names.map { fitted(_1, @parameters[_1]) }
        return first if others.all? { _1.tobytes == first.tobytes }

        raise InvalidArgumentError, "#{listed(names)} are one parameter, but their values " \
                                    "differ; leave out all but one"
      end

      def fitted(name, parameter)
        raise HandleError, "the parameter has been freed; make a new module" if parameter.freed?

        check_shape(@values[name].shape, parameter.shape)
        Tannin.tensor(@values[name], dtype: parameter.dtype)
      rescue Error => e
        raise e.exception("#{name.inspect}: #{e.message}"), cause: nil
      end

      def check_shape(given, wanted)
        return if given == wanted

        raise ShapeError, "the value has shape #{given}, and the parameter #{wanted}; build the " \
                          "module with the sizes that were saved"
      end

      def refuse(report)
        faults = %w[missing unexpected].zip(report.values).filter_map do |fault, names|
          "#{fault}: #{listed(names)}" if names.any?
        end
        raise InvalidArgumentError, "the state dict does not fit (#{faults.join("; ")}); rename " \
                                    "its keys, or give strict: false to load those that do"
      end

      def listed(names)
        more = " and #{names.size - LISTED} more" if names.size > LISTED
        "#{names.first(LISTED).map(&:inspect).join(", ")}#{more}"
      end
    end
    private_constant :State
  end
end
