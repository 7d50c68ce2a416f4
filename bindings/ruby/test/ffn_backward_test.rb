# frozen_string_literal: true

require_relative "test_helper"

# Training the cached feed-forward block by hand.
class FFNBackwardTest < TanninTest
  SHAPES = { h: [3, 4], w1: [4, 5], b1: [5], w2: [5, 4], b2: [4], d_out: [3, 4] }.freeze
  VALUES = SHAPES.each_with_index.to_h do |(name, shape), index|
    [name, Array.new(shape.reduce(:*)) { (Math.sin(index + (_1 * _1)) * 64).round / 64.0 }]
  end.freeze

  def given(name) = Tannin.tensor(VALUES[name], shape: SHAPES[name])

  def block(**options)
    Tannin::FFN.new(given(:w1), given(:w2), b1: given(:b1), b2: given(:b2), **options)
  end

  def dot(left, right) = left.zip(right).sum { |a, b| a * b }

  def affine(row, matrix, bias)
    matrix.each_slice(bias.size).to_a.transpose.zip(bias).map { |column, b| dot(row, column) + b }
  end

  def gelu(x) = x / 2 * (1 + Math.tanh(Math.sqrt(2 / Math::PI) * (x + (0.044715 * (x**3)))))

  # The sum of out * d_out, in plain Ruby.
  def loss(values)
    values => { h:, w1:, b1:, w2:, b2:, d_out: }
    hidden = h.each_slice(4).map { |row| affine(row, w1, b1).map { gelu(_1) } }
    dot(hidden.flat_map { affine(_1, w2, b2) }, d_out)
  end

  def finite_differences(name)
    slopes = VALUES[name].each_index.map do |index|
      above, below = [1e-5, -1e-5].map do |nudge|
        loss(VALUES.merge(name => VALUES[name].dup.tap { _1[index] += nudge }))
      end
      (above - below) / 2e-5
    end
    Tannin.tensor(slopes, shape: SHAPES[name])
  end

  def assert_right(gradients)
    %i[h w1 b1 w2 b2].each { assert_close finite_differences(_1), gradients.public_send(_1) }
  end

  def test_the_gradients_match_finite_differences_whatever_came_in_between
    Tannin.backends.each do |device|
      ffn = block(device:)
      result = ffn.forward(given(:h))
      [3, 7].each { ffn.backward(ffn.forward(Tannin.ones(_1, 4)), Tannin.ones(_1, 4)) }
      first = ffn.backward(result, given(:d_out))
      assert_right ffn.backward(result, given(:d_out).to_a)
      ffn.backward(result, Tannin.ones(3, 4))
      assert_right first
      assert_equal({ hits: 4, misses: 4 }, ffn.stats.slice(:hits, :misses))
    end
  end

  def test_leading_axes_are_kept_and_absent_biases_are_nil
    ffn = Tannin::FFN.new([[1, 2]], [[1], [1]])
    gradients = ffn.backward(ffn.forward([[[10]], [[20]]]), [[[1]], [[-2]]])
    assert_equal({ h: [[[3]], [[-6]]], w1: [[-30, -30]], b1: nil, w2: [[-30], [-60]], b2: nil },
                 gradients.to_h.transform_values { _1&.to_a })
  end

  def test_a_result_keeps_the_input_as_it_was
    ffn = block
    h = Tannin.parameter(given(:h))
    results = Array.new(2) { ffn.forward(h) }
    h.assign(Tannin.ones(3, 4))
    assert_right ffn.backward(results[0], given(:d_out))
    Tannin.parameter(results[1].pre).assign(Tannin.ones(3, 5))
    [h, results[1].out].each(&:free)
    assert_right ffn.backward(results[1], given(:d_out))
  end

  def test_a_result_whose_pre_or_hidden_was_freed_is_refused
    ffn = block
    %i[pre hidden].each do |name|
      result = ffn.forward(given(:h))
      result.public_send(name).free
      assert_refused(Tannin::HandleError, "freed") { ffn.backward(result, given(:d_out)) }
    end
    assert_right ffn.backward(ffn.forward(given(:h)), given(:d_out))
  end

  def test_an_old_result_gives_the_same_tensors_through_collections
    ffn = Tannin::FFN.new([[1, 2]], [[1], [1]])
    results = Array.new(50) { ffn.forward([[10 + _1]]) }
    4.times { GC.start }
    ids = results.map { _1.out.object_id }
    GC.start(full_mark: false)
    GC.compact
    assert_equal(ids, results.map { _1.dup.out.object_id })
    assert_equal(Array.new(50) { 30 + (3 * _1) }, results.map { _1.out.item })
  end

  def test_a_copy_of_a_result_serves_for_a_backward_once_the_original_is_gone
    ffn = block
    copies = [ffn.forward(given(:h)).dup, ffn.forward(given(:h)).freeze.clone]
    GC.start
    copies.each { assert_right ffn.backward(_1, given(:d_out)) }
  end

  def test_a_result_can_be_marshalled_for_its_values
    ffn = Tannin::FFN.new([[1, 2]], [[1], [1]])
    result = ffn.forward([[10]])
    # Stored dumps have this form: the class, and an Array of three.
    assert Marshal.dump(result).start_with?("\4\bU:\x18Tannin::FFN::Result[\b")
    copy = Marshal.load(Marshal.dump(result))
    assert_equal [[[10, 20]], [[10, 20]], [[30]]], [copy.pre, copy.hidden, copy.out].map(&:to_a)
    assert_refused(Tannin::InvalidArgumentError, "Marshal") { ffn.backward(copy, [[1]]) }
  end

  def test_assign_replaces_the_given_weights_and_keeps_the_plans
    ffn = Tannin::FFN.new([[1, 2]], [[1], [1]], b2: [0])
    before = ffn.forward([[10]])
    assert_same ffn, ffn.assign(w2: [[2], [-3]], b2: Tannin.ones(1))
    assert_equal [30, -39], [before.out.item, ffn.forward([[10]]).out.item]
    assert_equal 1, ffn.stats[:misses]
    assert_refused(Tannin::StateError, "replaced") { ffn.backward(before, [[1]]) }
    assert_equal(-4, ffn.backward(ffn.forward([[10]]), [[1]]).h.item)
  end

  def test_bad_arguments_are_refused_and_change_nothing
    ffn = block
    result = ffn.forward(given(:h))
    d_out = given(:d_out)
    assert_refused(Tannin::ShapeError, "b2", "[4]") { ffn.assign(w1: Tannin.ones(4, 5), b2: [1]) }
    assert_refused(Tannin::DTypeError, "w2", "String") { ffn.assign(w2: "text") }
    assert_refused(Tannin::InvalidArgumentError, "without b1") do
      Tannin::FFN.new([[1]], [[1]]).assign(b1: [1])
    end
    assert_refused(Tannin::ShapeError, "d_out", "[3, 4]") { ffn.backward(result, [[1]]) }
    assert_refused(Tannin::InvalidArgumentError, "forward") { ffn.backward(result.out, d_out) }
    assert_refused(Tannin::HandleError, "another block") { block.backward(result, d_out) }
    assert_right ffn.backward(result, d_out)
  end

  def test_the_example_learns_with_two_plans_for_each_length
    output = assert_ruby("#{ROOT}/examples/ruby/layer_caches.rb")
    losses = output.scan(/loss (\S+)/).flatten.map { Float(_1) }
    assert_operator losses.last(3).max, :<, losses.first / 5
    assert_equal ["8"] * 3, output.scan(/(\d+) plans/).flatten
  end
end
