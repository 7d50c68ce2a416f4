# frozen_string_literal: true

require_relative "test_helper"
require_relative "ported"

# Whole programs against PyTorch's, from tests/fixtures/ported_pytorch.py.
class PortedTest < TanninTest
  Ported::Run::MODELS.each_key do |name|
    define_method("test_the_#{name}_follows_pytorchs_losses_over_sixty_steps") do
      Tannin.backends.each do |device|
        run = Ported::Run.new("#{ROOT}/tests/fixtures/ported_pytorch.safetensors", name, device:)
        assert_close run.expected, run.losses, 1e-4
        assert_equal 1, run.step.stats[:misses]
      end
    end
  end

  def test_the_examples_learn_their_tasks
    { convnet: 0.95, mixture_of_experts: 0.6 }.each do |name, least|
      output = assert_ruby("-w", "#{ROOT}/examples/ruby/#{name}.rb")
      assert_operator Float(output[/accuracy (\S+)\n\z/, 1]), :>, least, output
    end
  end
end
