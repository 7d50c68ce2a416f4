# frozen_string_literal: true

require_relative "graph_helper"

# Products, reductions, norms and convolutions.
class LayersTest < GraphTest
  LN3 = Math.log(3)

  def test_products_take_batches_views_and_16_bit_weights
    x = given([[[1, 10]], [[2, 0]]])
    %i[float32 float16 bfloat16].each do |dtype|
      w = @session.weight([2, 2], dtype:)
      @session.upload(w, [1, 2, 3, 4])
      assert_exact [[[31, 42]], [[2, 4]]], x.matmul(w)
      assert_exact [[[31, 42]], [[2, 4]]], x.linear(w.transpose(0, 1))
      assert_exact [[1, 2], [3, 4]], w, dtype
    end
  end

  def test_reductions_take_one_axis_several_or_all
    x = given([[1, 5, 3], [4, 2, 6]])
    assert_exact 21, x.sum
    assert_exact [5, 7, 9], x.sum(dim: 0)
    assert_exact [[21]], x.sum(dim: [0, -1], keepdim: true)
    assert_near [[3], [4]], x.mean(dim: -1, keepdim: true)
    assert_exact [5, 6], x.max(dim: 1)
    assert_exact [5, 6], x.max(1)
    assert_exact [1, 0, 1], x.argmax(dim: 0), :int32
    values, indices = x.topk(2)
    assert_exact [[5, 3], [6, 4]], values
    assert_exact [[1, 2], [2, 0]], indices, :int32
  end

  def test_softmax_with_an_axis_a_scale_and_masks
    x = given([[0, LN3], [0, 0]])
    assert_near [[0.25, 0.75], [0.5, 0.5]], x.softmax
    assert_near [[0.5, 0.75], [0.5, 0.25]], x.softmax(dim: 0)
    assert_near [[0.1, 0.9], [0.5, 0.5]], x.softmax(scale: 2)
    assert_near [[1, 0], [0, 0]], x.softmax(mask: integers([[1, 0], [0, 0]]))
    assert_near [[0.5, 0.75], [0.5, 0.25]], x.log_softmax(dim: 0).exp
    assert_near [[0.5, 0.5], [0.75, 0.25]], x.log_softmax(bias: given([LN3, 0])).exp
  end

  def test_softmax_takes_a_scale_a_mask_and_a_bias_along_any_axis
    x = given([[0, 0, 0], [LN3, LN3, 0]])
    shown = given([true, false, true], dtype: :bool)
    assert_near [[0.1, 0.1, 0.5], [0.9, 0.9, 0.5]], x.softmax(dim: 0, scale: 2)
    assert_near [[1 / 3r] * 3, [9 / 19r, 9 / 19r, 1 / 19r]], x.softmax(dim: 1, scale: 2)
    assert_near [[0.25, 0, 0.5], [0.75, 0, 0.5]], x.softmax(-2, mask: shown)
    assert_near [[0.5, 0.5, 0.75], [0.5, 0.5, 0.25]], x.softmax(0, bias: given([[LN3], [0]]))
    assert_near [[0.25, 0, 0.75], [0.5, 0, 0.5]], x.softmax(mask: shown, bias: given([0, 9, LN3]))
    assert_refused(Tannin::ShapeError, "softmax") { x.softmax(0, bias: given([[[0]], [[0]]])) }
  end

  def test_a_mask_of_floats_and_a_bias_of_truths_are_refused
    x = given([[1, 1, 0]])
    [-> { x.softmax(mask: x) }, -> { x.log_softmax(0, mask: x.to(:float16)) },
     -> { x.attention(x, x, mask: given([1])) }].each do |use|
      assert_refused(Tannin::DTypeError, "bias:", ":bool", &use)
    end
    assert_refused(Tannin::DTypeError, "as the mask") { x.softmax(bias: x > 0) }
  end

  def test_attention_hides_by_its_mask_and_adds_its_bias
    q, k, v = [[[0]], [[0], [0], [0]], [[4], [100], [8]]].map { given(_1) }
    mask = given([true, false, true], dtype: :bool)
    assert_near [[6]], q.attention(k, v, mask:)
    assert_near [[7]], q.attention(k, v, mask:, bias: given([0, 0, LN3]))
  end

  def test_norms_with_and_without_factors
    x = given([[1, 7]])
    assert_near [[-1, 1]], x.layer_norm
    assert_near [[8.8, 21.8]], x.layer_norm(weight: given([2, 3]), bias: given([10, 20]), eps: 16)
    assert_near [[0.2, 1.4]], x.rms_norm
    assert_near [[0.2, 2.1]], x.rms_norm(weight: given([2, 3]), eps: 75)
  end

  def test_conv1d_settings
    x = given([[1, 2, 3, 4]])
    w = given([[[1, 10]]])
    assert_exact [[21.5, 32.5, 43.5]], x.conv1d(w, bias: given([0.5]))
    assert_exact [[10, 32, 4]], x.conv1d(w, stride: 2, padding: 1)
    assert_exact [[31, 42]], x.conv1d(w, dilation: 2)
    assert_exact [[2, 4], [9, 12]], x.reshape(2, 2).conv1d(given([[[2]], [[3]]]), groups: 2)
  end

  def test_a_pair_is_height_and_then_width
    x = given([[[1, 2, 3], [4, 5, 6]]])
    w = given([[[[1, 10]]]])
    assert_exact [[[22, 33], [55, 66]]], x.conv2d(w, bias: given([1]))
    assert_exact [[[10, 21, 32, 3]]], x.conv2d(w, stride: [2, 1], padding: [0, 1])
    assert_exact [[[31], [64]]], x.conv2d(w, dilation: [1, 2])
    assert_exact [[1, 2], [2, 3], [4, 5], [5, 6]], x.im2col(2)
    assert_exact [[0, 2], [0, 5]], x.im2col([2, 1], stride: 2, padding: [0, 1])[0.., ..1]
    assert_exact [[[4, 5, 6]]], x.max_pool2d([2, 1])
    assert_exact [[[1, 3], [4, 6]]], x.max_pool2d(2, padding: 1)
    assert_exact [[[3, 4]]], x.avg_pool2d(2, stride: 1)
  end

  def test_bad_settings_are_refused_by_name
    x = given([[[1, 2], [3, 4]]], name: "x")
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "dim must be", "1.5") { x.sum(dim: 1.5) }
    assert_refused(bad, "each item of dim", "nil") { x.sum(dim: [0, nil]) }
    assert_refused(bad, "give nil") { x.mean(dim: []) }
    assert_refused(bad, "twice") { x.max(dim: [2, -1]) }
    assert_refused(bad, "keepdim must be true or false, not 0") { x.argmax(keepdim: 0) }
    assert_refused(bad, "k must be", "-1") { x.topk(-1) }
    assert_refused(bad, "eps") { x.rms_norm(eps: -1) }
    assert_refused(bad, "kernel_size", "Array of 2, not of 3") { x.max_pool2d([1, 1, 1]) }
    assert_refused(bad, "padding", ":same") { x.avg_pool2d(1, padding: :same) }
    assert_refused(bad, "stride", "too large") { x.im2col(1, stride: 2**40) }
    assert_refused(Tannin::ShapeError, "'x'", "no axis 3") { x.sum(dim: 3) }
    assert_refused(Tannin::DTypeError, "scale", "String") { x.softmax(scale: "2") }
    assert_refused(Tannin::DTypeError, "eps", "float32") { x.layer_norm(eps: 1e300) }
    assert_refused(Tannin::HandleError, "bias must be a node") { x.layer_norm(bias: [1, 2]) }
  end
end
