# frozen_string_literal: true

require_relative "test_helper"

# PyTorch's names for other ops, at once, in a block and on a session's nodes.
class SpellingTest < TanninTest
  ROWS = [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]].freeze

  def setup = @x = Tannin.tensor(ROWS)

  def in_session
    Tannin::Session.open do |session|
      x = session.input([2, 5])
      nodes = [yield(x)].flatten.map { _1.to(_1.dtype) }
      session.upload(x, @x)
      nodes.map { session.realize(_1).compute.download(_1) }
    end
  end

  def assert_gives(*expected, &)
    [yield(@x), Tannin.compile(&).call(@x), in_session(&)].each do |results|
      assert_equal expected, [results].flatten.map(&:to_a)
    end
  end

  def test_sizes
    assert_equal [[2, 5], 2, 5, 2], [@x.size, @x.size(0), @x.size(-1), @x.dim]
    [2, -3, 10**30].each { |dim| assert_refused(Tannin::ShapeError, "no axis") { @x.size(dim) } }
  end

  def test_casts_and_numbers
    assert_equal %i[int32 float32 bool], [@x.int, @x.int.float, @x.bool].map(&:dtype)
    assert_equal [2.5, -2, 1.0], [Tannin.tensor([2.5]).to_f, Tannin.tensor(-2.5).to_i,
                                  Tannin.tensor([true]).to_f]
    assert_equal [ROWS, :cpu], [@x.each.map(&:to_a), @x.to(:ref).cpu.device]
    assert_refused(Tannin::TraceError, "to_f") { Tannin.compile { _1.sum.to_f }.call(@x) }
  end

  def test_parts
    assert_gives([[0, 1], [5, 6]], [[2, 3], [7, 8]], [[4], [9]]) { _1.split(2, 1) }
    assert_gives([[0], [5]], [[1, 2, 3, 4], [6, 7, 8, 9]]) { _1.split([1, 4], dim: -1) }
    assert_gives([[0, 1, 2], [5, 6, 7]], [[3, 4], [8, 9]]) { _1.chunk(2, -1) }
    assert_gives(*ROWS.map { [_1] }) { _1.chunk(3) }
    assert_gives(*ROWS.transpose) { _1.unbind(1) }
    assert_gives([[3, 4], [8, 9]]) { _1.narrow(1, -2, 2) }
    assert_equal [[0, 5]] * 3, @x[0...0].chunk(3).map(&:shape)
  end

  def test_new_axes
    assert_gives(ROWS.transpose) { Tannin.stack(_1.unbind, 1) }
    assert_gives([[[1], [6]]]) { _1[nil, true, 1, nil] }
    assert_gives([[[5, 5, 5]]]) { _1[1.., ...1].expand(1, -1, 3) }
    assert_gives([ROWS.flatten]) { _1.contiguous.view(1, 2, 5).flatten(1) }
    assert_gives([6, 7]) { _1[1, 1..2] }
    assert_equal [[8], [9]], @x[@x > 7, nil].to_a
  end

  def test_products
    assert_gives([[30, 80], [80, 255]]) { _1.mm(_1.t) }
    assert_gives([[[30]], [[255]]]) { _1.unsqueeze(1).bmm(_1.unsqueeze(2)) }
    assert_gives(*[[[30, 85], [80, 260]]] * 2) do |x|
      [x.linear(x, x[true, 0]), x.linear(x, bias: x[true, 0])]
    end
  end

  def test_making
    assert_equal [[1, 0, 0], [0, 1, 0]], Tannin.eye(2, 3).to_a
    spaced = [5, 1, 0].map { Tannin.linspace(-1, 1, _1).to_a }
    assert_equal [[-1, -0.5, 0, 0.5, 1], [-1], []], spaced
    assert_equal Tannin.randn(2, 5, seed: 3), Tannin.randn_like(@x, seed: 3)
    drawn = Tannin.rand_like(@x.to(:float16).to(:ref))
    assert_equal [[2, 5], :float16, :ref], [drawn.shape, drawn.dtype, drawn.device]
    refute_equal(*Tannin.compile { Tannin.rand_like(_1) }.then { [_1.call(@x), _1.call(@x)] })
    assert_gives(ROWS) { _1.dropout(p: 0.9, training: false) }
  end

  def test_writes
    w = Tannin.parameter([1, 2])
    assert_equal [3, 6], w.add!(1).mul!(3).sub!(Tannin.tensor([3, 3])).to_a
    Tannin.compile { w.lerp!(_1, 0.25) }.call(Tannin.tensor([7, 2]))
    assert_equal [4, 5], w.to_a
    counts = Tannin.parameter([1], dtype: :int32)
    assert_refused(Tannin::DTypeError, "int32") { counts.add!(0.5) }
    assert_equal [3], counts.add!(2).to_a
  end

  def test_bad_calls_are_refused
    shape = Tannin::ShapeError
    assert_refused(shape, "add up") { @x.split([1, 2], 1) }
    assert_refused(shape, "leave") { @x.narrow(1, -6, 2) }
    assert_refused(Tannin::InvalidArgumentError, "length") { @x.narrow(1, 0, -1) }
    assert_refused(shape, "matmul") { @x.mm(@x[0]) }
    assert_refused(shape, "unsqueeze", "-3 to 2") { @x.unsqueeze(3) }
    assert_refused(shape, "dot") { @x[0].dot(@x[0, ...1]) }
    assert_refused(Tannin::InvalidArgumentError, "1 or more") { @x.chunk(0) }
    assert_refused(Tannin::DTypeError, "floats") { Tannin.rand_like(@x.int) }
  end
end
