# frozen_string_literal: true

module Tannin
  module FineTuning
    # The loop of a +fit+: shuffled batches, the learning rate of each, and a progress bar.
    class Epochs
      # The share of the learning rate, by the share of the steps that are done.
      SCHEDULES = { constant: ->(_) { 1 }, linear: ->(done) { 1 - done },
                    cosine: ->(done) { (1 + Math.cos(Math::PI * done)) / 2 } }.freeze
      BAR_WIDTH = 30

      def initialize(epochs:, batch_size:, schedule:, progress:)
        Trace.forbid("fit")
        @epochs = Setting.integer("epochs", epochs, 1)
        @batch_size = Setting.integer("batch_size", batch_size, 1)
        @schedule = SCHEDULES.fetch(Setting.choice("schedule", schedule, SCHEDULES.keys))
        @is_shown = progress.nil? ? $stderr.tty? : Setting.boolean("progress", progress)
      end

      # @param step [Proc] takes a batch and the share of the learning rate, and gives the loss
      # @yieldparam epoch [Integer] from 1
      # @yieldparam loss [Float] its mean
      # @return [Array<Float>] those means
      def run(rows, step)
        @per_epoch = rows.size.fdiv(@batch_size).ceil
        (1..@epochs).map { |epoch| pass(rows, step, epoch).tap { yield epoch, _1 } }
      end

      private

      def pass(rows, step, epoch)
        losses = []
        rows.shuffle.each_slice(@batch_size) do |batch|
          losses << step.call(batch, share(epoch, losses.size))
          FineTuning.diverged(epoch) unless losses.last.finite?
          show(epoch, losses) if @is_shown
        end
        mean(losses)
      ensure
        $stderr.write("\n") if @is_shown && losses.any?(&:finite?)
      end

      def mean(losses) = losses.sum / losses.size

      def share(epoch, index)
        @schedule.call((((epoch - 1) * @per_epoch) + index).fdiv(@epochs * @per_epoch))
      end

      def show(epoch, losses)
        bar = ("#" * (BAR_WIDTH * losses.size / @per_epoch)).ljust(BAR_WIDTH)
        $stderr.write("\rEpoch #{epoch}/#{@epochs} [#{bar}] loss #{format("%6.3f", mean(losses))}")
      end
    end
  end
end
