# frozen_string_literal: true

module Tannin
  # What {FFN} and {Session} have in common: each owns one native session.
  module Owner
    # @return [Hash{Symbol => Integer}] +:hits+, +:misses+ and +:plans+ of the plan cache, and the
    #   +:bytes+ of tensor memory, +:arena_bytes+ of which hold temporaries
    def stats = @native.stats

    # @return [Symbol] one of {Tannin.backends}
    def device = @native.device.to_sym

    # Releases the memory now rather than at a garbage collection. Results stay valid, and a second
    # call does nothing.
    # @return [nil]
    def free = @native.free

    def inspect = "#<#{self.class}>"

    private

    def initialize_copy(_original)
      raise StateError, "a #{self.class} cannot be copied; share it, or make another"
    end

    # Says which argument an error in the block is about.
    def about(subject)
      yield
    rescue Error => e
      raise e.exception("#{subject}: #{e.message}"), cause: nil
    end
  end
  private_constant :Owner
end
