# frozen_string_literal: true

require_relative "distributed/mpi"
require_relative "distributed/world"

module Tannin
  # Data-parallel training on Open MPI, whose library {init} loads. Start the program with
  # +mpirun -n 2 ruby train.rb+. Every rank must make the same calls in the same order.
  #
  # @example
  #   Tannin::Distributed.init.broadcast(model)
  #   backward = Tannin.compile { |x, y| optimizer.accumulate(model.call(x).cross_entropy(y)) }
  #   backward.call(x, y)
  #   Tannin::Distributed.average_gradients(optimizer)
  #   optimizer.step
  module Distributed
    class << self
      # Joins the other ranks. Without +mpirun+, the process is the only one. A second call does
      # nothing.
      # @raise [BackendError] if Open MPI is not installed
      # @return [self]
      def init
        require "zlib"
        @world ||= World.new
        launched = ENV.fetch("PMI_SIZE", "1").to_i
        return self unless launched > world_size

        raise BackendError, "#{launched} processes were started, but Open MPI sees " \
                            "#{world_size}; start them with Open MPI's own mpirun"
      end

      # @return [Integer] this process's number, from 0
      def rank = world.rank

      # @return [Integer] how many processes there are
      def world_size = world.size

      # Overwrites parameters with those of rank +src+, so that all ranks begin alike.
      # @param target [NN::Module, Array, Hash, Parameter] of a module, the buffers go too
      # @return [Object] +target+
      def broadcast(target, src: 0)
        Setting.check("src", Setting.integer("src", src), 0...world_size, "one of the ranks")
        list = target.is_a?(NN::Module) ? target.parameters + target.buffers : parameters(target)
        world.together("broadcast from #{src}", list) do |mpi|
          list.each { |own| own.with_writable_bytes { mpi.broadcast(_1.address, _1.size, src) } }
        end
        target
      end

      # Replaces what the optimizer has accumulated with its mean over the ranks, for its +step+. A
      # parameter is then updated if the loss of any rank has reached it.
      # @return [nil]
      def average_gradients(optimizer)
        Optim::Optimizer.native(optimizer)
        reduce([optimizer.gradients, optimizer.reached], :sum, "average_gradients")
        optimizer.gradients.mul!(1.0 / world_size) if world_size > 1
        nil
      end

      # Combines the ranks' values, such as a loss to print.
      # @param tensor [Tensor] float32 or int32. Unlike in PyTorch, it stays as it is.
      # @param op [Symbol] +:sum+, +:mean+, +:max+ or +:min+
      # @return [Tensor] the same on every rank
      def all_reduce(tensor, op: :sum)
        op = Setting.choice("op", op, %i[sum mean max min])
        unless MPI::TYPES.key?(Setting.check("tensor", tensor, Tensor, "a Tensor").dtype)
          raise DTypeError, "all_reduce takes float32 or int32, not #{tensor.dtype}; cast it"
        end

        copy = Tannin.parameter(tensor)
        reduce([copy], op == :mean ? :sum : op, "all_reduce by #{op}")
        (op == :mean ? copy.to(:float32) / world_size : copy).detach
      end

      # Waits until every rank has called it.
      # @return [nil]
      def barrier = world.together("barrier")

      private

      def world = @world || raise(StateError, "call Tannin::Distributed.init first")

      def parameters(target)
        Gradients.items(target).each { Setting.check("target", _1, Parameter, "a Parameter") }
      end

      def reduce(list, op, action)
        world.together(action, list) do |mpi|
          list.each do |own|
            dtype = own.dtype
            own.with_writable_bytes { mpi.all_reduce(_1.address, _1.size, dtype, op) }
          end
        end
      end
    end
  end
end
