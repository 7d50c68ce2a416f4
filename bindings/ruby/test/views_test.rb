# frozen_string_literal: true

require_relative "graph_helper"

# Views, indices and writes.
class ViewsTest < GraphTest
  def matrix = given([[1, 2, 3], [4, 5, 6]], name: "m")

  def test_shapes_change_and_values_stay
    m = matrix
    assert_exact [[1, 2], [3, 4], [5, 6]], m.reshape(-1, 2)
    assert_exact [1, 4, 2, 5, 3, 6], m.transpose(0, 1).flatten
    assert_exact [[[1, 4], [2, 5], [3, 6]]], m.unflatten(0, [2, 1]).permute(1, 2, 0)
    assert_exact [[7, 8], [7, 8]], given([7, 8]).broadcast_to([2, 2])
    assert_equal [2, 3, 1], m.reshape([2, 1, 3, 1]).flatten(start_dim: 1, end_dim: 2).shape
  end

  def test_ranges_mean_what_they_do_for_an_array
    values = [1, 2, 3, 4, 5]
    x = given(values)
    [1..3, 1...3, (2..), (..1), (...-1), (-2..), 0..-1, -3..-2, 2...2, (nil..nil),
     (0..).step(2), (1...4) % 2, (..3).step(3)].each do |range|
      assert_exact values[range], x[range]
    end
  end

  def test_an_integer_drops_its_axis
    m = matrix
    assert_exact [4, 5, 6], m[-1]
    assert_exact [2, 5], m[0.., 1]
    assert_exact [2, 3], m[0, 1..]
    assert_exact 6, m[1, 2]
    assert_exact [[3], [6]], m.slice(2.., dim: -1)
  end

  def test_true_and_arrays_select_along_any_axis
    m = matrix
    assert_exact [3, 6], m[true, -1]
    assert_exact [[3, 1, 3], [6, 4, 6]], m[true, [2, 0, -1]]
    assert_exact [6, 4], m[1, integers([2, 0])]
    assert_exact [[1, 4], [2, 5], [3, 6]], m.t
  end

  def test_an_open_range_follows_a_resize
    m = matrix
    last = m[-1, 1..]
    @session.resize(m, [3, 2]).upload(m, [1, 2, 3, 4, 5, 6])
    assert_exact [6], last
  end

  def test_casts_and_joins
    m = matrix
    assert_exact [-1, 2], given([-1.9, 2.9]).to(:int32), :int32
    assert_exact [2048], given([2049]).to(:float16), :float16
    assert_exact [[4, 5, 6], [1, 2, 3], [4, 5, 6]], Tannin.cat([m[1..], m])
    assert_exact [[1, 2, 3, 0], [4, 5, 6, 9]], Tannin.cat([m, integers([[0], [9]])], dim: 1)
    assert_exact (1..20).to_a, Tannin.concat((1..20).map { given([_1]) })
  end

  def test_indices_pick_along_any_axis
    m = matrix
    assert_exact [[[4, 5, 6]], [[1, 2, 3]]], m[integers([[1], [0]])]
    assert_exact [[3, 1], [6, 4]], m.index_select(1, integers([2, 0]))
    assert_exact [[3], [4]], m.gather(-1, integers([[2], [0]]))
    assert_exact [[4, 2, 6]], m.gather(0, integers([[1, 0, 1]]))
    assert_exact [[1, 2, 3], [9, 12, 15]], m.index_add(0, integers([1, 1]), m)
    assert_exact [[1, 2, 13], [4, 5, 26]], m.index_add(1, integers([2]), given([[10], [20]]))
    assert_refused(Tannin::InvalidArgumentError, "2") { computed(m[integers([0, 2])]) }
  end

  def test_writes_go_through_views_to_their_base
    w = @session.weight([2, 3])
    @session.plan(w[0.., 0].copy!(9), w[1, 1..].copy!(given([7, 8]))).run
    assert_exact [[9, 0, 0], [9, 7, 8]], w
    assert_exact [[9, 0, 1], [9, 7, 2]], w.index_copy!(1, integers([2]), given([[1], [2]]))
    assert_exact [[3, 4, 5], [9, 7, 2]], w.index_copy!(0, integers([0]), given([[3, 4, 5]]))
    @session.upload(w[0.., 1], [-1, -2])
    assert_exact [[3, -1, 5], [9, -2, 2]], w
  end

  def test_bad_views_are_refused
    m = matrix
    bad = Tannin::InvalidArgumentError
    assert_refused(Tannin::ShapeError, "index 2", "axis 0", "[2, 3]", "-2...2") { m[2] }
    assert_refused(Tannin::ShapeError, "1..3 leaves axis 1", "0...3") { m[0, 1..3] }
    assert_refused(Tannin::ShapeError, "no axis 2") { m[0, 0, 0] }
    assert_refused(Tannin::ShapeError, "6 values") { m.reshape(4, -1) }
    assert_refused(Tannin::ShapeError, "negative") { m.broadcast_to(-1, 3) }
    assert_refused(bad, "Float", "Range") { m[0.5] }
    assert_refused(bad, "start", "String") { m["a".."b"] }
    assert_refused(bad, "step", "-1") { m[(1..0).step(-1)] }
    assert_refused(Tannin::ShapeError, (2**64).to_s) { m[2**64] }
    assert_refused(bad, "shape", "Array") { m.reshape([].tap { _1 << _1 }) }
    assert_refused(bad, "at least one") { Tannin.cat([]) }
    assert_refused(bad, "Array of tensors or nodes") { Tannin.cat(m) }
    assert_refused(Tannin::HandleError, "node", "not 1") { Tannin.cat([m, 1]) }
    assert_refused(Tannin::HandleError, "node", "Array") { m.index_select(1, [0]) }
    assert_refused(Tannin::DTypeError, "int32") { m[given([0])] }
    assert_refused(Tannin::DTypeError, "bfloat16") { m.to(nil) }
  end
end
