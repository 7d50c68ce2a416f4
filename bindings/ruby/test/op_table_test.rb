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
    return [first] if one[:op] == "[]="

    [result, (others.compact if one[:op] == "batch_norm")].flatten.compact
  end

  def substitute(value, &)
    return value.map { substitute(_1, &) } if value.is_a?(Array)

    value.is_a?(Tannin::Tensor) ? yield(value) : value
  end

  def writes?(one) = (one[:op] in "[]=" | "batch_norm")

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
    CASES[:cases].reject { _1[:eager] || (_1[:op] in "[]=" | "eye" | "linspace") }.each do |one|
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
