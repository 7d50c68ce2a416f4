# frozen_string_literal: true

module Tannin
  module Distributed
    # The calls into Open MPI, whose handles are the addresses of the library's own variables.
    class MPI
      LIBRARIES = %w[libmpi.so.40 libmpi.so /usr/lib64/openmpi/lib/libmpi.so.40 libmpi.dylib
                     /opt/homebrew/lib/libmpi.dylib /usr/local/lib/libmpi.dylib].freeze
      # The parameters of each call: a pointer or an int.
      CALLS = { Init_thread: "ppip", Comm_set_errhandler: "pp", Comm_rank: "pp", Comm_size: "pp",
                Allreduce: "ppippp", Bcast: "pipip", Error_string: "ipp", Finalize: "" }.freeze
      TYPES = { float32: "float", int32: "int32_t" }.freeze
      # A launcher sets one of these.
      LAUNCHED = %w[OMPI_COMM_WORLD_SIZE PMIX_RANK PMI_RANK SLURM_PROCID].freeze
      # Without one, Open MPI would start a daemon and listen on the network, for a single process.
      ALONE = { "OMPI_MCA_ess_singleton_isolated" => "1", "OMPI_MCA_pml" => "ob1",
                "OMPI_MCA_btl" => "self" }.freeze
      IN_PLACE = 1
      THREAD_SERIALIZED = 2
      # The most bytes in one call, whose count is an int.
      CHUNK = 1 << 30

      attr_reader :rank, :size

      def initialize
        @library = open_library
        @world = handle("comm_world")
        @calls = CALLS.to_h { |name, parameters| [name, function(name, parameters)] }
        start
        @rank, @size = %i[Comm_rank Comm_size].map { |name| integer { call(name, @world, _1) } }
      end

      # Combines the ranks' values where they lie.
      # @param op [Symbol] +:sum+, +:max+ or +:min+
      def all_reduce(address, bytes, dtype, op)
        type = handle(TYPES.fetch(dtype))
        chunks(address, bytes) do |start, length|
          call(:Allreduce, IN_PLACE, start, length / 4, type, handle("op_#{op}"), @world)
        end
      end

      def broadcast(address, bytes, root)
        chunks(address, bytes) { |*part| call(:Bcast, *part, handle("byte"), root, @world) }
      end

      # The greatest of the ranks' values, for each of some int32 +numbers+.
      def greatest(numbers)
        with_memory(numbers.pack("l*")) { all_reduce(_1.to_i, _1.size, :int32, :max) }.unpack("l*")
      end

      def finalize = call(:Finalize)

      private

      def start
        ALONE.each { |name, value| ENV[name] ||= value } if LAUNCHED.none? { ENV.key?(_1) }
        integer { call(:Init_thread, nil, nil, THREAD_SERIALIZED, _1) }
        call(:Comm_set_errhandler, @world, handle("errors_return"))
      end

      def open_library
        require "fiddle"
        chosen = ENV.fetch("TANNIN_MPI_LIBRARY", "")
        names = chosen.empty? ? LIBRARIES : [chosen]
        found = names.lazy.filter_map { open_mpi(_1) }.first
        found || raise(BackendError, "training on several processes needs Open MPI, which is not " \
                                     "at #{names.join(", ")}; install it (apt install " \
                                     "openmpi-bin, or brew install open-mpi), or set " \
                                     "TANNIN_MPI_LIBRARY to its libmpi")
      rescue LoadError
        raise BackendError, "Tannin calls Open MPI through the fiddle gem; add it to your Gemfile"
      end

      # Its plugins look for its symbols, so they are global. Another MPI lacks this one.
      def open_mpi(name)
        library = Fiddle::Handle.new(name, Fiddle::RTLD_NOW | Fiddle::RTLD_GLOBAL)
        library if library["ompi_mpi_comm_world"]
      rescue Fiddle::DLError
        nil
      end

      def handle(name) = @library["ompi_mpi_#{name}"]

      def function(name, parameters)
        types = parameters.chars.map { _1 == "p" ? Fiddle::TYPE_VOIDP : Fiddle::TYPE_INT }
        Fiddle::Function.new(@library["MPI_#{name}"], types, Fiddle::TYPE_INT)
      end

      def call(name, *arguments)
        code = @calls.fetch(name).call(*arguments)
        return if code.zero?

        text = with_memory("\0" * 512) { |to| integer { @calls[:Error_string].call(code, to, _1) } }
        raise BackendError, "MPI_#{name} failed: #{text.unpack1("Z*")}"
      end

      def chunks(address, bytes)
        0.step(bytes - 1, CHUNK) { yield address + _1, [bytes - _1, CHUNK].min }
      end

      def integer(&) = with_memory([0].pack("i"), &).unpack1("i")

      # A call runs without the GVL, when the collector could move a String.
      def with_memory(bytes)
        Fiddle::Pointer.malloc(bytes.bytesize, Fiddle::RUBY_FREE) do |memory|
          memory[0, bytes.bytesize] = bytes
          yield memory
          memory[0, bytes.bytesize]
        end
      end
    end
    private_constant :MPI
  end
end
