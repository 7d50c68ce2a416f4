# frozen_string_literal: true

require "json"
require_relative "test_helper"

# The cached feed-forward block.
class FFNTest < TanninTest
  PYTORCH = JSON.parse(File.read("#{ROOT}/tests/fixtures/ffn_pytorch.json"))

  def pytorch(name) = Tannin.tensor(PYTORCH[name]["values"], shape: PYTORCH[name]["shape"])

  def block(**options)
    Tannin::FFN.new(pytorch("w1"), pytorch("w2"), b1: pytorch("b1"), b2: pytorch("b2"), **options)
  end

  def test_all_three_results_match_pytorch_on_every_back_end
    assert_equal %i[cpu ref], Tannin.backends
    Tannin.backends.each do |device|
      ffn = block(device:)
      result = ffn.forward(pytorch("h"))
      %w[pre hidden out].each { assert_close pytorch(_1), result.public_send(_1) }
      assert_equal device, ffn.device
    end
  end

  def test_a_new_length_is_a_miss_and_a_known_one_a_hit
    ffn = block
    [7, 2, 7, 5, 2, 2].each do |length|
      h, out = %w[h out].map { pytorch(_1).to_a.first(length) }
      assert_close out, ffn.forward(h).out
    end
    assert_equal({ hits: 3, misses: 3, plans: 3 }, ffn.stats.slice(:hits, :misses, :plans))
  end

  def test_many_blocks_live_side_by_side_and_keep_their_results
    blocks = Array.new(200) { Tannin::FFN.new([[1, 1]], [[_1], [1]]) }
    first = blocks.map { _1.forward([[10]]) }
    second = blocks.map { _1.forward([[20]]) }
    assert_equal Array.new(200) { 10 * (_1 + 1) }, first.map(&:out).map(&:item)
    assert_equal Array.new(200) { 20 * (_1 + 1) }, second.map(&:out).map(&:item)
  end

  def test_free_keeps_results_and_refuses_further_use
    ffn = block
    result = ffn.forward(pytorch("h"))
    2.times { ffn.free }
    assert_close pytorch("out"), result.out
    assert_refused(Tannin::HandleError, "after free") { ffn.forward(pytorch("h")) }
  end

  def test_bad_input_is_refused_and_the_block_goes_on
    w1 = pytorch("w1")
    assert_refused(Tannin::ShapeError, "w2 [10, 19]") { Tannin::FFN.new(w1, w1) }
    assert_refused(Tannin::DTypeError, "w2", "nil") { Tannin::FFN.new(w1, nil) }
    assert_refused(Tannin::BackendError, "cuda", "CPU, REF") { block(device: :cuda) }
    ffn = block
    assert_refused(Tannin::StateError, "copied") { ffn.dup }
    assert_refused(Tannin::ShapeError, "[2, 3]", "[T, 10]") { ffn.forward(Tannin.ones(2, 3)) }
    assert_refused(Tannin::DTypeError, "int32") { ffn.forward(Tannin.ones(1, 10, dtype: :int32)) }
    assert_refused(Tannin::DTypeError, "String") { ffn.forward("text") }
    assert_close pytorch("out"), ffn.forward(pytorch("h")).out
  end
end
