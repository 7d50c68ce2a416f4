# frozen_string_literal: true

require_relative "test_helper"

# The explicit style.
class SessionTest < TanninTest
  def setup
    @session = Tannin::Session.new
    @x = @session.input([1, 2], name: :x)
    @w = @session.weight([2, 2], name: "w")
    @session.upload(@x, [[1, 10]]).upload(@w, [[1, 2], [3, 4]])
  end

  def values(node) = @session.download(node).to_a

  def test_matmul_is_the_ordinary_product_and_linear_transposes
    roots = [@x.matmul(@w), @x.linear(@w), (@x + @w).gelu]
    @session.plan(*roots).run
    assert_equal [[[31, 42]], [[21, 43]]], roots.first(2).map { values(_1) }
    assert_close [[1.954598, 12], [3.99993, 14]], @session.download(roots.last)
  end

  def test_only_pins_and_roots_can_be_read
    pre = @x.matmul(@w)
    @session.realize(pre.gelu).compute
    assert_refused(Tannin::StateError, "set_output") { values(pre) }
    @session.set_output(pre).compute
    assert_equal [[31, 42]], values(pre)
  end

  def test_a_resize_realizes_another_plan_and_downloads_keep_their_values
    y = @x.matmul(@w)
    before = @session.realize(y).compute.download(y)
    @session.resize(@x, [2, 2])
    assert_equal [[2, 2], :float32], [y.shape, y.dtype]
    assert_refused(Tannin::StateError, "'x'") { @session.compute }
    @session.upload(@x, [1, 0, 0, 1]).compute
    assert_equal [[[1, 2], [3, 4]], [[31, 42]]], [values(y), before.to_a]
    assert_equal 2, @session.stats[:plans]
  end

  def test_uploads_take_tensors_flat_arrays_and_packed_strings
    [Tannin.tensor([[5, 6], [7, 8]]), [5, 6, 7, 8], [5, 6, 7, 8].pack("f*")].each do |data|
      @session.upload(@w, Tannin.zeros(2, 2)).upload(@w, data)
      assert_equal [[5, 6], [7, 8]], values(@w)
    end
    indices = @session.input([2], dtype: :int32)
    assert_operator [3, 4], :eql?, @session.upload(indices, [3, 4]).download(indices).to_a
  end

  def test_byte_ranges_go_through_a_packed_weight
    y = @x.linear(@w)
    @session.realize(y).tensor_set(@w, [0.5].pack("f"), offset: 4).compute
    assert_equal [[6, 43]], values(y)
    assert_equal [0.5, 3], @session.tensor_get(@w, offset: 4, size: 8).unpack("f*")
    assert_refused(Tannin::InvalidArgumentError, "20 bytes") { @session.tensor_get(@w, size: 20) }
    assert_refused(Tannin::OutOfMemoryError) { @session.tensor_get(@w, size: 2**60) }
  end

  def test_a_second_plan_reads_a_stored_result
    y = @x.matmul(@w)
    sum = y.stored + @x
    @session.realize(y).compute.upload(@x, [0, 1])
    plan = @session.plan(sum).run
    2.times { plan.free }
    assert_equal [[31, 43]], values(sum)
    assert_refused(Tannin::HandleError, "freed") { plan.run }
  end

  def test_a_reset_keeps_weights_and_plans
    @session.realize(@x.matmul(@w)).reset
    assert_refused(Tannin::HandleError, "reset") { @x.gelu }
    x = @session.input([1, 2])
    y = x.matmul(@w)
    @session.realize(y).upload(x, [0, 1]).compute
    assert_equal [[[3, 4]], 1], [values(y), @session.stats[:misses]]
  end

  def test_open_frees_its_session
    node = Tannin::Session.open(device: "REF", plan_capacity: 1) do |session|
      assert_equal :ref, session.device
      session.input([1])
    end
    assert_refused(Tannin::HandleError, "after free") { node.gelu }
    assert_includes node.inspect, "after free"
  end

  def test_bad_calls_are_refused_and_lose_nothing
    foreign = Tannin::Session.new.input([1, 2])
    assert_refused(Tannin::ShapeError, "'w' [2, 2]", "'x' [1, 2]") { @w.matmul(@x) }
    assert_refused(Tannin::HandleError, "another session") { @x + foreign }
    assert_refused(Tannin::HandleError, "Tannin::Tensor") { @x.matmul(Tannin.ones(2, 2)) }
    assert_refused(Tannin::HandleError, "NilClass") { @session.realize(nil) }
    assert_refused(Tannin::StateError, "realize") { @session.compute }
    assert_refused(Tannin::ShapeError, "'w'", "has 3") { @session.upload(@w, [1, 2, 3]) }
    assert_refused(Tannin::ShapeError, "'w'", "[1, 4]") { @session.upload(@w, [[1, 2, 3, 4]]) }
    assert_refused(Tannin::DTypeError, "'x'", "String") { @session.upload(@x, "12345678") }
    assert_refused(Tannin::InvalidArgumentError, "block") { Tannin::Session.open }
    assert_refused(Tannin::ShapeError, "nil") { @session.resize(@x, nil) }
    assert_refused(Tannin::InvalidArgumentError, "root") { @session.plan }
    assert_refused(Tannin::InvalidArgumentError) { Tannin::Session.new(plan_capacity: 0) }
    assert_equal [[[1, 10]], [[1, 2], [3, 4]]], [values(@x), values(@w)]
  end
end
