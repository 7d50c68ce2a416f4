# frozen_string_literal: true

module Tannin
  # All that a run needs to go on bit for bit, in one safetensors file: the weights and buffers;
  # the optimizer's state, step counts, learning rates and scheduler; the generator; and the
  # position in the data.
  #
  # @example
  #   checkpoint = Tannin::Checkpoint.new(model, optimizer:)
  #   checkpoint.load(path) if File.exist?(path)
  #   checkpoint.save(path, metadata: { "epoch" => "3" })
  class Checkpoint
    # @param model [NN::Module, Hash{String, Symbol => Parameter}]
    # @param optimizer [Optim::Optimizer, nil]
    # @param generator [Generator, nil] the one that the model's dropout draws from
    # @param loader [DataLoader, nil]
    def initialize(model, optimizer: nil, generator: Tannin.default_generator, loader: nil)
      @model = model
      @optimizer = optimizer
      @native_optimizer = optimizer && Optim::Optimizer.native(optimizer)
      @loader = loader && Setting.check("loader", loader, DataLoader, "a Tannin::DataLoader")
      @trained = optimizer&.__send__(:weights)
      @generator = generator && Generator.native(generator)
      weights
    end

    # Writes the values as they are at one moment, between two steps. If that fails, or the process
    # dies, a file that was at +path+ is still whole.
    # @param path [String, Pathname]
    # @param metadata [Hash{String, Symbol => String}] anything else that the run needs
    # @return [nil]
    def save(path, metadata: {})
      Trace.forbid("saving a checkpoint")
      native(states).save(Files.path(path), Files.strings(metadata))
    end

    # Overwrites everything from a file, or else raises and changes nothing. The file must have
    # exactly these weights, and its optimizer must have had them in the same order. Its optimizer
    # or its generator is passed over if there is none here. If it was saved with a scheduler, make
    # that first.
    # @param path [String, Pathname]
    # @return [Hash{String => String}] the +metadata+ that it was saved with
    def load(path)
      Trace.forbid("loading a checkpoint")
      loaded = states
      metadata = native(loaded).load(Files.path(path)).to_h
      keepers.each { |owner, keeper| keeper.__send__(:restore, loaded[owner]) }
      metadata
    end

    def inspect = "#<#{self.class}>"

    private

    # The parts of the run that are Ruby's own. Each gives its +state+ as new parameters by name,
    # and can +restore+ itself from those.
    def keepers = { "scheduler" => @optimizer&.__send__(:scheduler), "loader" => @loader }.compact

    def states = keepers.transform_values { _1.__send__(:state) }

    def native(states)
      named = weights
      trained = @trained ? trained_names(named) : []
      state = states.flat_map { |owner, own| own.map { |name, value| [owner, name, value] } }
      Native::Checkpoint.new(named, @native_optimizer, trained, @generator, state)
    end

    # A parameter that is not in the model goes by the optimizer's name for it, if that is free.
    def trained_names(named)
      names = named.each_with_object({}.compare_by_identity) { |(name, own), all| all[own] = name }
      @trained.list.map do |weight|
        names.fetch(weight) { @trained.name_of(weight).then { named.assoc(_1) ? "" : _1 } }
      end
    end

    def weights
      named = @model.is_a?(NN::Module) ? saved_of(@model) : @model
      return Files.tensors(named) if named.is_a?(Hash) && named.values.all?(Parameter)

      raise InvalidArgumentError, "a checkpoint's model must be a Tannin::NN::Module, or a Hash " \
                                  "of names and Parameters; for plain tensors, use Tannin.save"
    end

    def saved_of(model) = model.named_parameters.merge(model.named_buffers(persistent: true))
  end
end
