# frozen_string_literal: true

module Tannin
  # Trap handlers and finalizers, which run in the middle of other code, on its thread and fiber.
  module Trap
    # Ruby tells only by refusing them a Mutex.
    def self.inside?
      Mutex.new.synchronize { false }
    rescue ThreadError
      true
    end
  end
  private_constant :Trap
end
