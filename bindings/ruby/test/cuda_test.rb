# frozen_string_literal: true

require_relative "test_helper"

# The gem on the stand-in for a CUDA driver.
class CudaTest < TanninTest
  STANDIN = File.join(ENV.fetch("CARGO_TARGET_DIR", "#{ROOT}/target"), "standin")

  def setup
    skip "the stand-in driver needs Linux" unless RUBY_PLATFORM.include?("linux")
    assert system("#{ROOT}/tests/cuda/standin/build.sh", STANDIN)
  end

  def on_standin(script) = assert_ruby("-e", script, env: { "LD_LIBRARY_PATH" => STANDIN })

  def test_the_example_gives_what_it_says
    assert_empty on_standin(checked_examples("docs/gpu.md"))
  end

  def test_a_tensor_moves_between_devices_and_a_block_runs_on_the_second
    assert_equal "[:cuda1, [[3.0, -1.0]], [[2.0]]]\n", on_standin(<<~RUBY)
      require "tannin"
      x = (Tannin.tensor([[1]], device: "cuda:0") * 2).to("cuda:1")
      pre = Tannin::FFN.new([[1, -1]], [[1], [1]], b1: [1, 1], device: "cuda:1").forward(x).pre
      p [x.device, pre.to_a, x.to_a]
    RUBY
  end

  def test_a_training_step_in_a_loop_is_one_graph_launch_with_no_allocation_and_no_thread
    assert_equal "[0, 0, 200, 0]\n", on_standin(<<~RUBY)
      require "tannin"
      require "fiddle"
      w = Tannin.parameter(Tannin.randn(128, 256), device: :cuda)
      optimizer = Tannin::Optim::AdamW.new([w])
      step = Tannin.compile { |x, y| x.matmul(w).cross_entropy(y).tap { optimizer.minimize(_1) } }
      train = proc { step.call(Tannin.randn(32, 128), Tannin.zeros(32, dtype: :int32)).item }
      count = Fiddle::Function.new(Fiddle.dlopen("libcuda.so")["standin_count"], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_LONG)
      counts = -> { %w[launches allocations graph_launches threads].map { count.call(_1) } }
      GC.disable # the worst case, in which no result or argument ever comes back
      70.times(&train)
      before = counts.call
      200.times(&train)
      p counts.call.zip(before).map { _1 - _2 }
    RUBY
  end

  def test_a_decoded_token_is_one_graph_launch_with_no_allocation_and_no_thread
    assert_equal "[0, 0, 20, 0]\n", on_standin(<<~RUBY)
      require "tannin"
      require "fiddle"
      llm = Tannin::LLM.from_pretrained("#{__dir__}/fixtures/models/llama-q8_0.gguf", device: :gpu)
      count = Fiddle::Function.new(Fiddle.dlopen("libcuda.so")["standin_count"], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_LONG)
      counts = -> { %w[launches allocations graph_launches threads].map { count.call(_1) } }
      *, short, long = [30, 30, 30, 30, 10, 30].map do |max_tokens|
        before = counts.call
        llm.generate("Hello", max_tokens:, temperature: 0, ignore_eos: true)
        counts.call.zip(before).map { _1 - _2 }
      end
      p long.zip(short).map { _1 - _2 }
    RUBY
  end

  def test_a_worker_can_use_cuda_only_if_its_parent_has_not
    assert_match(/\A\[2.0\]\n\[2.0\]\n.*forked/, on_standin(<<~RUBY))
      require "tannin"
      $stdout.sync = true
      work = -> { p (Tannin.tensor([1], device: :cuda) + 1).to_a rescue puts $!.message }
      (Tannin.tensor([1]) + 1).to(:float16).to(:ref).to_a
      (Tannin.compile(device: :cpu) { _1.to("CUDA:0") }.call(Tannin.ones(1)) rescue $!) => Tannin::TraceError
      Process.wait(fork(&work))
      work.call
      Process.wait(fork(&work))
    RUBY
  end
end
