# frozen_string_literal: true

require_relative "test_helper"

# Random numbers as ops.
class RandomTest < TanninTest
  def test_a_block_draws_on_every_call_what_the_generator_would_give_outside
    Tannin.backends.product(%i[rand randn]) do |device, draw|
      generator = Tannin::Generator.new(seed: 3)
      f = Tannin.compile(device:) { Array.new(2) { Tannin.public_send(draw, 3, 7001, generator:) } }
      drawn = f.call + f.call
      generator.manual_seed(3)
      drawn.each { assert _1.allclose?(Tannin.public_send(draw, 3, 7001, generator:)) }
      assert_equal [4, 1], [drawn.map(&:tobytes).uniq.size, f.stats[:misses]]
    end
  end

  def test_the_values_have_their_distributions_moments
    generator = Tannin::Generator.new(seed: 1)
    draws = Tannin.compile { %i[rand randn].map { Tannin.public_send(_1, 200_000, generator:) } }
    draws.call.zip([[0.5, 1 / 3r], [0, 1]]) do |x, (mean, square)|
      assert_in_delta mean, x.mean.item, 0.01
      assert_in_delta square, (x * x).mean.item, 0.01
    end
  end

  def test_only_a_seed_makes_a_constant
    f = Tannin.compile { |x| [x + Tannin.randn(4), x + Tannin.randn(4, seed: 1)] }
    first, second = Array.new(2) { f.call(Tannin.zeros(4)) }
    refute_equal first[0], second[0]
    assert_equal [Tannin.randn(4, seed: 1)] * 2, [first[1], second[1]]
  end

  def test_a_checkpoint_resumes_the_noise
    f = Tannin.compile { Tannin.randn(4) }
    checkpoint = Tannin::Checkpoint.new({})
    Dir.mktmpdir do |folder|
      checkpoint.save("#{folder}/run.safetensors")
      drawn = Array.new(3) { f.call }
      checkpoint.load("#{folder}/run.safetensors")
      assert_equal drawn, Array.new(3) { f.call }
    end
  end

  def test_a_gradient_sees_the_noise_that_its_loss_saw
    w = Tannin.parameter([1, 1, 1])
    f = Tannin.compile { Tannin.randn(3).then { [_1, Tannin.grad((w * _1).sum, w)] } }
    2.times { assert_equal(*f.call) }
  end

  def test_a_session_draws_on_every_compute
    session = Tannin::Session.new
    noise = session.rand([5], generator: Tannin::Generator.new(seed: 2))
    twin = Tannin::Generator.new(seed: 2)
    session.realize(noise)
    2.times { assert_equal Tannin.rand(5, generator: twin), session.compute.download(noise) }
  end
end
