# frozen_string_literal: true

require_relative "fine_tuning/adapter"
require_relative "fine_tuning/classifier"
require_relative "fine_tuning/epochs"

module Tannin
  # What {Model#fit} and {LoRA#fit} are made of.
  module FineTuning
    def self.diverged(epoch)
      raise InvalidArgumentError, "epoch #{epoch} diverged, which spoiled the weights in memory; " \
                                  "start again with a lower lr"
    end
  end
  private_constant :FineTuning
end
