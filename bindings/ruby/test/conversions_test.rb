# frozen_string_literal: true

require "json"
require "matrix"
require "timeout"
require "yaml"
require_relative "test_helper"

# Ruby's values on their way in and out: nothing is rounded in silence, and everything ends.
class ConversionsTest < TanninTest
  ODD = (2**24) + 1

  def test_an_integer_that_float32_would_round_is_refused
    [[ODD], -ODD, [[0.5], [ODD]], [(2**60) + 1], [(2**100) + 1], Vector[ODD]].each do |data|
      assert_refused(Tannin::DTypeError, "dtype: :int32", "round") { Tannin.tensor(data) }
    end
    [-> { Tannin.parameter([ODD]) }, -> { Tannin.full([2], ODD) },
     -> { Tannin.arange(ODD - 9, ODD + 2) }].each do |make|
      assert_refused(Tannin::DTypeError, ODD.to_s, &make)
    end
  end

  def test_an_exact_integer_a_float_and_a_given_type_are_taken
    assert_equal [2**24, 10**10, 2**100], Tannin.tensor([2**24, 10**10, 2**100]).to_a
    rounded = [Tannin.tensor([ODD], dtype: :float32), Tannin.tensor([ODD.to_f]),
               Tannin.full([1], ODD, dtype: :float32)]
    assert_equal [[2**24]] * 3, rounded.map(&:to_a)
    ids = Tannin.tensor([ODD], dtype: :int32)
    assert_equal [true, false], [ODD, ODD - 1].map { ids.allclose?([_1], rtol: 0, atol: 0) }
  end

  def test_shared_arrays_that_stand_for_too_many_are_refused_at_once
    empty = 4.times.reduce([]) { |inner, _| [inner] * 1000 }
    Timeout.timeout(60) do
      assert_refused(Tannin::OutOfMemoryError, "2^24") { Tannin.tensor(empty) }
      assert_refused(Tannin::OutOfMemoryError, "2^24") { Tannin.zeros(10**6, 10**6, 0).to_a }
      assert_refused(Tannin::InvalidArgumentError, "items") { Tannin.compile { nil }.call(empty) }
      assert_refused(Tannin::InvalidArgumentError, "items") { Tannin.compile { empty }.call }
      assert_refused(Tannin::ShapeError, "8 axes") { Tannin.zeros([1] * (10**6)) }
    end
    assert_equal [1000, 1000, 0], Tannin.tensor(empty[0][0]).shape
  end

  # Each would take seconds, and its memory is touched only as it goes.
  def test_a_long_conversion_can_be_interrupted
    deep = 3.times.reduce([[[[1]]]]) { |inner, _| [inner] * 1000 }
    large = Tannin.zeros(20_000, 20_000, 1)
    [-> { Tannin.tensor(deep) }, -> { large.to_a }].each do |convert|
      finished = false
      assert_raises(Timeout::Error) { Timeout.timeout(0.05) { finished = convert.call } }
      refute finished
    end
  end

  def test_json_and_yaml_get_the_values
    data = { v: Tannin.tensor([1, 2]), loss: Tannin.tensor(0.5), on: Tannin.parameter([true]) }
    assert_equal '{"v":[1.0,2.0],"loss":0.5,"on":[true]}', data.to_json
    assert_equal JSON.pretty_generate([[1.0, 2.0]]), JSON.pretty_generate([data[:v]])
    assert_equal({ "v" => [1.0, 2.0] }, YAML.safe_load({ "v" => data[:v] }.to_yaml))
    result = Tannin::FFN.new([[0]], [[1]]).forward([[1]])
    assert_equal '{"pre":[[0.0]],"hidden":[[0.0]],"out":[[0.0]]}', result.to_json
    assert_refused(Tannin::TraceError, "has none") { Tannin.compile(&:to_json).call(data[:v]) }
  end

  def test_json_is_loaded_when_it_is_needed
    assert_equal "[1.0]", assert_ruby("-rtannin", "-e", "print Tannin.ones(1).to_json")
  end
end
