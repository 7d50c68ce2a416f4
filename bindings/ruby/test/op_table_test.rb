# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Ops of the table, and their gradients, against PyTorch. table_pytorch.py makes the cases.
class OpTableTest < TanninTest
  CASES = JSON.parse(File.read("#{ROOT}/tests/fixtures/table_pytorch.json"), symbolize_names: true)
  WORDS = { "inf" => Float::INFINITY, "-inf" => -Float::INFINITY, "nan" => Float::NAN }.freeze

  def number(word) = WORDS.fetch(word) { Float(word) }

  def decode(value)
    case value
    in Array then value.map { decode(_1) }
    in { number: word } then number(word)
    in { dtype:, shape:, values: }
      numbers = values.split.map { dtype == "float32" ? number(_1) : Integer(_1) }
      Tannin.tensor(numbers, shape:, dtype:)
    else value
    end
  end

  # The results of a case, where the block makes what stands for each of its tensors.
  def call(one, &)
    arguments = substitute(decode(one[:arguments]), &)
    keywords = one[:keywords].transform_values { substitute(decode(_1), &) }
    first, *others = arguments
    result = if Tannin.respond_to?(one[:op])
               Tannin.public_send(one[:op], *arguments, **keywords)
             else
               first.public_send(one[:op], *others, **keywords)
             end
    return [first] if assigns?(one)

    [result, (others.compact if one[:op] == "batch_norm")].flatten.compact
  end

  def substitute(value, &)
    return value.map { substitute(_1, &) } if value.is_a?(Array)

    value.is_a?(Tannin::Tensor) ? yield(value) : value
  end

  def assigns?(one) = one[:op].end_with?("=", "!")

  def writes?(one) = assigns?(one) || one[:op] == "batch_norm"

  # The loss of table_pytorch.py, and the float operands that PyTorch has gradients for.
  def loss_and_leaves(one, result, operands)
    leaves = operands.select { _1.dtype == :float32 }
    leaves -= leaves[1, 2] if one[:op] == "batch_norm" && one[:arguments][1]
    weights = yield Tannin.tensor((1..result.shape.reduce(1, :*)).to_a, shape: result.shape)
    [(result * weights).sum, leaves.take(one[:gradients].size)]
  end

  def assert_all_agree(expected, found, one)
    assert_equal expected.size, found.size
    expected.map { decode(_1) }.zip(found) do |wanted, tensor|
      assert_equal [wanted.dtype, wanted.shape], [tensor.dtype, tensor.shape], one.to_s
      pairs = [wanted.to_a].flatten.zip([tensor.to_a].flatten)
      assert pairs.all? { agree?(*_1) }, "#{one} gives #{tensor.to_a}"
    end
  end

  def agree?(wanted, value)
    return wanted == value unless wanted.is_a?(Float) && !wanted.infinite?
    return value.nan? if wanted.nan?

    (wanted - value).abs <= 1e-5 * [wanted.abs, 1].max
  end

  def test_eager_values
    CASES[:cases].each do |one|
      2.times do
        assert_all_agree(one[:results], call(one) { writes?(one) ? Tannin.parameter(_1) : _1 }, one)
      end
    end
  end

  def test_compiled_values_and_gradients_on_each_back_end
    Tannin.backends.product(CASES[:cases].reject { _1[:eager] }) do |device, one|
      operands = []
      call(one) { Tannin.parameter(_1).tap { |own| operands << Tannin.parameter(own) } }
      results, gradients = Tannin.compile(device:) { traced(one, operands) }.call
      assert_all_agree(one[:results], results, one)
      assert_all_agree(one[:gradients], gradients, one)
    end
  end

  def traced(one, operands)
    unused = operands.dup
    results = call(one) { unused.shift }
    return [results, []] if one[:gradients].empty?

    [results, Tannin.grad(*loss_and_leaves(one, results[0], operands, &:itself))]
  end

  def test_values_and_gradients_on_the_nodes_of_a_session
    cases = CASES[:cases].reject { _1[:eager] || assigns?(_1) || (_1[:op] in "eye" | "linspace") }
    cases.each do |one|
      Tannin::Session.open do |session|
        operands = []
        node = ->(x) { session.weight(x.shape, dtype: x.dtype).tap { session.upload(_1, x) } }
        results = call(one) { |x| node.call(x).tap { operands << _1 } }
        wanted = loss_and_leaves(one, results[0], operands, &node) if one[:gradients].any?
        nodes = results + (wanted ? Tannin.grad(*wanted) : [])
        session.plan(*nodes).run
        assert_all_agree(one[:results] + one[:gradients], nodes.map { session.download(_1) }, one)
      end
    end
  end

  def test_what_depends_on_values_is_refused_in_a_block_with_what_to_use
    x = Tannin.tensor([1, 0], dtype: :int32)
    %i[nonzero unique bincount histc one_hot].each do |name|
      assert_refused(Tannin::InvalidArgumentError, name.name, "; use ") do
        Tannin.compile { x.public_send(name) }.call
      end
    end
    assert_refused(Tannin::InvalidArgumentError, "masked_fill") do
      Tannin.compile { _1.masked_select(_1 > 0) }.call(x)
    end
  end

  def test_a_variance_follows_a_resize
    Tannin::Session.open do |session|
      x = session.input([2])
      variance = x.var
      session.realize(variance).resize(x, [4])
      session.upload(x, [1, 2, 3, 6])
      assert_in_delta 14.0 / 3, session.compute.download(variance).item, 1e-6
    end
  end

  def test_resampling_follows_the_batch_and_refuses_another_image
    Tannin::Session.open do |session|
      x = session.input([1, 1, 2])
      doubled = x.interpolate(scale_factor: 2)
      session.realize(doubled).resize(x, [2, 1, 2]).upload(x, [[[1, 2]], [[3, 4]]])
      assert_equal [1, 1, 2, 2, 3, 3, 4, 4], session.compute.download(doubled).to_a.flatten
      session.resize(x, [1, 1, 3]).upload(x, [[[1, 2, 3]]])
      assert_raises(Tannin::ShapeError) { session.compute }
    end
  end

  def test_batch_norm_moves_its_statistics_once_for_each_use_in_each_call
    mean, var = [0, 1].map { Tannin.parameter([_1]) }
    norm = ->(x) { x.batch_norm(mean, var, training: true, momentum: 0.5) }
    f = Tannin.compile { |x| norm.call(x) + norm.call(x * 2) }
    2.times { f.call(Tannin.tensor([[7], [9]])) }
    # Halfway to 8, 16, 8 and 16, and to 2, 8, 2 and 8.
    assert_equal [12.5, 5.6875], [mean.item, var.item]
    assert_refused(Tannin::InvalidArgumentError, "Tannin.parameter") do
      Tannin.ones(2, 1).batch_norm(Tannin.zeros(1), var, training: true)
    end
    assert_refused(Tannin::ShapeError, "larger batch") { norm.call(Tannin.ones(1, 1)) }
  end

  def test_a_copy_that_moves_nothing_still_keeps_its_values
    w = Tannin.parameter([[1]])
    f = Tannin.compile do
      copies = [w.repeat(1, 1), w.repeat_interleave(1), w.pad([0, 0]), w.diag]
      w.add!(1)
      copies.map(&:sum)
    end
    assert_equal [1] * 4, f.call.map(&:item)
  end

  def test_narrow_integers_are_imported
    { uint8: ["C*", 255], int8: ["c*", -128], uint16: ["S*", 65_535], int16: ["s*", -32_768] }
      .each do |dtype, (directive, extreme)|
        x = Tannin.frombuffer([1, extreme].pack(directive), shape: [2, 1], dtype:)
        assert_equal [:int32, [[1], [extreme]]], [x.dtype, x.to_a]
      end
    assert_raises(Tannin::ShapeError) { Tannin.frombuffer("abc".b, dtype: :int16) }
  end

  def test_bad_indices_and_settings_are_refused
    x = Tannin.ones(2, 3)
    index = Tannin.tensor([[3]], dtype: :int32)
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "index 3", "below 3") { x.scatter(1, index, 0) }
    assert_refused(bad, "index 3", "below 2") { index.one_hot(2) }
    assert_refused(bad, "expert 3", "below 2") { x[..0].routed_linear(x.unsqueeze(1), index) }
    assert_refused(Tannin::DTypeError, "divided by 0") { index % 0 }
    assert_refused(Tannin::DTypeError, "may not hold") { index.scatter(0, index - 3, 0.5) }
    assert_refused(bad, "dim", "nil") { x.cumsum }
    assert_refused(bad, "size or scale_factor") { x[nil].interpolate }
    assert_refused(bad, "mode", ":reflect") { x.pad([1, 1], mode: :mirror) }
    assert_refused(Tannin::ShapeError, "0..=2") { x.pad([3, 0], mode: :reflect) }
    assert_refused(Tannin::ShapeError, "'j' is 2 long") { Tannin.einsum("ij,jk", x, x) }
    assert_refused(bad, "no operand has") { Tannin.einsum("ij->k", x) }
    assert_refused(Tannin::ShapeError, "divides") { x.group_norm(2) }
  end

  def test_a_function_takes_a_number_first
    x = Tannin.tensor([1, 3])
    assert_equal [[2, 8], [0, -2]], [Tannin.pow(2, x).to_a, Tannin.sub(1, x).to_a]
  end

  def test_a_tiny_deviation_keeps_its_digits
    assert_in_epsilon 1.527525e-25, Tannin.tensor([1e-25, 2e-25, -1e-25]).std.item, 1e-6
    assert_equal [1, 1], [Tannin.tensor([1, 2, 3]).var.item, Tannin.tensor([1, 2, 3]).std.item]
  end

  def test_bad_calls_are_refused_by_name
    x = Tannin.ones(2, 3)
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "clamp", "min, max or both") { x.clamp }
    assert_refused(bad, "norm", "from 1 to infinity") { x.norm(0) }
    assert_refused(bad, "min is given twice") { x.clamp(0, min: 1) }
    assert_refused(bad, "Tannin.tensor") { Tannin.sin(1.0) }
    assert_refused(Tannin::DTypeError, "masked_fill", "bool") { x.masked_fill(x, 0) }
    assert_refused(Tannin::ShapeError, "cosine_similarity: 'tensor' [3] has no axis 1") do
      x[0].cosine_similarity(x[1])
    end
    # PyTorch would take this for unbiased.
    assert_raises(ArgumentError) { x.var(1, false) }
    assert_raises(ArgumentError) { x.sum(axis: 0) }
  end
end
