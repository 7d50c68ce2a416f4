# frozen_string_literal: true

require_relative "test_helper"

# Under a cap on the address space, a call works or raises, and the process goes on.
class ScarcityTest < TanninTest
  GPT2 = File.join(__dir__, "fixtures/models/gpt2/tokenizer.json")
  # Each attempt is a forked child, which prints how it ended.
  HELPERS = <<~RUBY
    $stdout.sync = true

    def leave(megabytes)
      mapped = File.read("/proc/self/statm").to_i * Etc.sysconf(Etc::SC_PAGESIZE)
      Process.setrlimit(:AS, mapped + (megabytes << 20), Process::RLIM_INFINITY)
    end

    def attempt
      child = fork do
        puts yield ? "right" : "wrong"
      rescue Tannin::OutOfMemoryError, NoMemoryError
        puts "refused"
      ensure
        puts $!.inspect if $!
        exit!(true)
      end
      puts "crashed" unless Process.wait2(child).last.success?
    end

    # A thread that starts under the cap gets no malloc arena.
    def under_caps(*caps, &call)
      caps.product([false, true]) do |megabytes, on_thread|
        attempt do
          leave(megabytes)
          Thread.report_on_exception = false
          on_thread ? Thread.new(&call).value : call.call
        end
      end
    end
  RUBY

  def setup
    skip "the address space is measured through Linux's /proc" unless File.exist?("/proc/self")
  end

  def outcomes(script)
    Dir.mktmpdir do |folder|
      assert_ruby("-C", folder, "-retc", "-rjson", "-rtannin", "-e", HELPERS + script).split("\n")
    end
  end

  def assert_right_or_refused(script) = assert_equal(%w[refused right], outcomes(script).uniq.sort)

  def training(count) = <<~RUBY
    weights = Array.new(#{count}) { ["w\#{_1}", Tannin.parameter([_1, 1])] }.to_h
    optimizer = Tannin::Optim::AdamW.new(weights.values)
    checkpoint = Tannin::Checkpoint.new(weights, optimizer:)
    saved = -> { Tannin.load("run.safetensors").fetch("w299").to_a == [299, 1] }
  RUBY

  def test_a_checkpoint_is_saved_after_memory_has_run_out
    assert_equal ["right"], outcomes(<<~RUBY)
      #{training(300)}
      attempt do
        leave(60)
        hoard = []
        begin
          loop { hoard << Tannin.zeros(8 << 20) }
        rescue Tannin::OutOfMemoryError
          checkpoint.save("run.safetensors")
        end
        saved.call
      end
    RUBY
  end

  def test_many_weights_are_saved_and_loaded_or_refused
    assert_right_or_refused(<<~RUBY)
      #{training(5000)}
      attempt { checkpoint.save("run.safetensors") || true }
      caps = [6, 12, 30, 400]
      under_caps(*caps) { checkpoint.save("run.safetensors") || saved.call }
      under_caps(*caps) { checkpoint.load("run.safetensors") == {} }
      under_caps(*caps) { weights.values.map(&:detach).last.to_a == [4999, 1] }
      under_caps(*caps) { Tannin.save("run.gguf", weights) || true }
      under_caps(*caps) { Tannin::Optim::AdamW.new(weights.values).steps.zero? }
    RUBY
  end

  def test_a_long_plan_is_described_or_refused
    assert_right_or_refused(<<~RUBY)
      session = Tannin::Session.new
      session.realize(20_000.times.inject(session.weight([2])) { |x, _| x.relu })
      under_caps(6, 12, 30, 400) { session.summary.to_s.include?("relu") }
      under_caps(6, 12, 30, 400) { session.to_dot.include?("n20000") }
    RUBY
  end

  def test_a_timeout_stops_a_compute_that_has_no_room_for_a_thread
    assert_equal ["right"], outcomes(<<~RUBY)
      require "timeout"
      weight = Tannin.ones(512, 512)
      endless = Tannin.compile(device: :ref) { |x| 5000.times.inject(x) { |y, _| y.matmul(weight) } }
      attempt do
        leave(60)
        Timeout.timeout(2) { endless.call(weight) } && false
      rescue Timeout::Error
        true
      end
    RUBY
  end

  def test_any_text_is_encoded_and_decoded_or_refused
    assert_right_or_refused(<<~RUBY)
      plain = JSON.parse(File.read(#{GPT2.inspect}, encoding: "UTF-8"))
      growing = { type: "Replace", pattern: { String: "a" }, content: "b" * 1000 }
      [[nil, "a" * 100_000], [nil, "!a" * 50_000], [nil, "<|endoftext|>a" * 20_000],
       [{ type: "NFKC" }, "\\uFDFA" * 5000], [growing, "a" * 100]].each do |normalizer, text|
        tokenizer = Tannin::Tokenizer.from_str(JSON.generate(plain.merge("normalizer" => normalizer)))
        under_caps(6, 16) { tokenizer.encode(text).any? }
      end
      tokenizer = Tannin::Tokenizer.from_file(#{GPT2.inspect})
      ids = tokenizer.encode("a") * 300_000
      under_caps(8, 20, 400) { tokenizer.decode(ids) == "a" * ids.size }
    RUBY
  end

  def test_threads_that_encode_at_once_do_not_count_on_the_same_memory
    assert_empty outcomes(<<~RUBY) - %w[right refused]
      tokenizer = Tannin::Tokenizer.from_file(#{GPT2.inspect})
      Thread.report_on_exception = false
      attempt do
        start = Queue.new
        threads = Array.new(8) { Thread.new { tokenizer.encode(start.pop).any? } }
        leave(400)
        8.times { start << ("!a" * 200_000) }
        threads.all?(&:value)
      end
    RUBY
  end

  def test_a_large_tokenizer_is_loaded_or_refused
    assert_right_or_refused(<<~RUBY)
      words = Array.new(20_000) { _1.to_s.reverse + "ing" }
      [{ type: "WordLevel", unk_token: "0ing", vocab: words.each_with_index.to_h },
       { type: "Unigram", unk_id: 0, vocab: words.map { [_1, -1.0] } }].each do |model|
        File.write("tokenizer.json", JSON.generate(model:))
        under_caps(6, 24, 400) { Tannin::Tokenizer.from_file("tokenizer.json").encode("7ing") == [7] }
      end
    RUBY
  end
end
