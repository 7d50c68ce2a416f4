# frozen_string_literal: true

module Tannin
  module FineTuning
    # Trains a {LoRA} on conversations. Whatever can be refused is refused before the first step.
    class Adapter
      GRADED = 3

      # @param path [String, nil] where each epoch is saved
      def initialize(lora, data, path)
        @lora = lora
        @path = path && Files.path(path)
        check_path if @path
        @rows = Dataset.from(data).check { |messages| messages.tap { lora.check(messages) } }
      end

      def fit(epochs)
        lr = @lora.lr
        limit = (2 * grade) + 1
        epochs.run(@rows, step(lr)) do |epoch, loss|
          FineTuning.diverged(epoch) unless grade < limit
          @lora.save(@path) if @path
          yield epoch, loss if block_given?
        end
      ensure
        @lora.lr = lr
      end

      private

      def step(lr)
        lambda do |batch, share|
          @lora.lr = lr * share
          @lora.train(batch.first)
        end
      end

      # A step's loss is from before its update, so a few rows are graded again after each epoch.
      def grade = @rows.first(GRADED).map { @lora.loss(_1) }.then { _1.sum / _1.size }

      def check_path
        return File.open(@path, "wx") { File.delete(@path) } unless File.exist?(@path)

        raise Errno::EACCES unless paths_to_write.all? { File.writable?(_1) }
      rescue SystemCallError => e
        raise FileError, "cannot write #{name}: #{e.class.new.message}; give another path"
      end

      def paths_to_write
        return [@path] if File.directory?(@path) && Dir.empty?(@path)

        file = File.directory?(@path) ? File.join(@path, "adapter_model.safetensors") : @path
        return [file, File.dirname(file)] if adapter?(file)

        raise FileError, "#{name} exists and is not an adapter; give another path"
      end

      def adapter?(file)
        TensorFile.new(file).names.any?(/\.lora_A/)
      rescue Error
        false
      end

      def name = Utf8.scrub(@path)
    end
  end
end
