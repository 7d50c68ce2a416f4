# frozen_string_literal: true

module Tannin
  # Reads the loaded tensors that have not been used yet before the process forks. The workers then
  # share one copy, where each would have read its own.
  module ReadAhead
    def _fork
      # Tensors that were dropped are not worth reading.
      GC.start if Native::TensorFile.read_ahead?
      Native::TensorFile.read_ahead if Native::TensorFile.read_ahead?
      super
    end

    Process.singleton_class.prepend(self)
  end
  private_constant :ReadAhead
end
