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
    in { number: word } then number(word)
    in { dtype:, shape:, values: }
      whole = dtype != "float32"
      numbers = values.split.map { whole ? Integer(_1) : number(_1) }
      Tannin.tensor(numbers, shape:, dtype: whole ? :int32 : :float32).then do |tensor|
        dtype == "bool" ? tensor.to(:bool) : tensor
      end
    else value
    end
  end

  def each_case
    CASES[:cases].each do |one|
      keywords = one[:keywords].transform_values { decode(_1) }
      call = ->(*arguments) { [Tannin.public_send(one[:op], *arguments, **keywords)].flatten }
      yield one, call, one[:arguments].map { decode(_1) }
    end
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
    each_case do |one, call, arguments|
      2.times { assert_all_agree(one[:results], call.call(*arguments), one) }
    end
  end

  def test_compiled_values_and_gradients_on_each_back_end
    Tannin.backends.each do |device|
      each_case do |one, call, arguments|
        results, gradients = Tannin.compile(device:) { traced(one, call, arguments) }.call
        assert_all_agree(one[:results], results, one)
        assert_all_agree(one[:gradients], gradients, one)
      end
    end
  end

  def traced(one, call, arguments)
    return [call.call(*arguments), []] if one[:gradients].empty?

    arguments = arguments.map do |x|
      x.is_a?(Tannin::Tensor) && x.dtype == :float32 ? Tannin.parameter(x) : x
    end
    results = call.call(*arguments)
    weights = Tannin.tensor((1..results[0].numel).to_a, shape: results[0].shape)
    [results, Tannin.grad((results[0] * weights).sum, arguments.grep(Tannin::Parameter))]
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
