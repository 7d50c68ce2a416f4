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

  # Each share is within five standard deviations of what it should be.
  def assert_shares(expected, draws)
    counts = draws.flatten.bincount(minlength: expected.size).to_a
    assert_equal expected.size, counts.size
    expected.zip(counts) do |share, count|
      assert_in_delta share * draws.numel, count, 5 * Math.sqrt(draws.numel * share * (1 - share))
    end
  end

  def test_integers_and_orders_are_even
    assert_shares [0.2] * 5, Tannin.randint(-2, 3, [50_000], seed: 1) + 2
    # A float's 24 bits would make only every 64th of these.
    assert_shares [0.25] * 4, Tannin.randint(1 << 30, [50_000], seed: 1) % 4
    order = Tannin.randperm(30_000, seed: 1)
    assert_equal (0...30_000).to_a, order.to_a.sort
    assert_shares [1 / 3r] * 3, order[...3000].floor_divide(10_000)
  end

  def test_samples_follow_their_weights
    generator = Tannin::Generator.new(seed: 1)
    weights = Tannin.tensor([0, 1, 0, 3, 4, 0])
    shares = [0, 1 / 8r, 0, 3 / 8r, 1 / 2r, 0]
    assert_shares shares, weights.multinomial(50_000, replacement: true, generator:)
    first, second = weights.expand(50_000, 6).multinomial(2, generator:).unbind(1)
    assert_shares shares, first
    assert_shares [0, 1 / 5r, 0, 3 / 7r, 13 / 35r, 0], second
    refute first.eq(second).any
    coins = Tannin.tensor([0, 0.25, 1]).expand(50_000, 3).bernoulli(generator:).int.unbind(1)
    [[1, 0], [0.75, 0.25], [0, 1]].zip(coins) { |odds, coin| assert_shares odds, coin }
  end

  def test_samplers_draw_anew_in_a_block_and_alike_on_every_back_end
    runs = Tannin.backends.map do |device|
      generator = Tannin::Generator.new(seed: 3)
      f = Tannin.compile(device:) do |x|
        [Tannin.randint(9, [40], generator:), Tannin.randperm(40, generator:),
         x.bernoulli(generator:), x.multinomial(40, replacement: true, generator:)]
      end
      Array.new(2) { f.call(Tannin.full([40], 0.5)).map(&:to_a) }
    end
    assert_equal 1, runs.uniq.size
    runs.first.transpose.each { refute_equal(*_1) }
  end

  def test_weights_that_make_no_distribution_are_refused
    bad = Tannin::InvalidArgumentError
    [[1, -1], [1, Float::NAN], [-1, -2]].product([true, false]) do |weights, replacement|
      assert_refused(bad, "finite weights") { Tannin.tensor(weights).multinomial(1, replacement:) }
    end
    assert_refused(bad, "enough above 0") { Tannin.zeros(2).multinomial(1, replacement: true) }
    assert_refused(bad, "enough above 0") { Tannin.tensor([1, 0]).multinomial(2) }
    error = assert_raises(bad) { Tannin.tensor([1.5]).bernoulli }
    assert_match(/no probability; give numbers from 0 to 1\z/, error.message)
    assert_refused(bad, "greater high") { Tannin.randint(0, [2]) }
  end

  def test_noise_like_a_node_follows_a_resize
    Tannin::Session.open do |session|
      x = session.input([2])
      noise = Tannin.randn_like(x, seed: 1)
      order = session.randperm(4)
      session.resize(x, [5]).plan(noise, order).run
      twin = Tannin.randn(5, generator: Tannin::Generator.new(seed: 1))
      assert_equal twin, session.download(noise)
      assert_equal [0, 1, 2, 3], session.download(order).to_a.sort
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
