# frozen_string_literal: true

require_relative "llm_helper"

# The growth of the KV cache.
class LLMCacheTest < LanguageTest
  HEAD = 2048
  HELPERS = <<~RUBY
    def leave(megabytes)
      mapped = File.read("/proc/self/statm").to_i * Etc.sysconf(Etc::SC_PAGESIZE)
      Process.setrlimit(:AS, mapped + (megabytes << 20), Process::RLIM_INFINITY)
    end

    def answer(model, length, seed, &block)
      random = Random.new(seed)
      ids = Array.new(length) { random.rand(3...320) }
      model.generate(ids, max_tokens: 6, ignore_eos: true, &block).ids
    end

    model, unharmed = Array.new(2) { Tannin::LLM.from_pretrained(ARGV.first) }
    # The cache gets 12 pages, which take 24 MB. Twice as many fit only in the first layer.
    answer(model, 760, 0)
  RUBY

  # A Llama whose one head is so large that a page takes 2 MB.
  def large_head
    copy = folder(head_dim: HEAD, num_attention_heads: 1, num_key_value_heads: 1)
    Tannin.manual_seed(0)
    reweigh(copy) do |weights|
      weights.to_h do |name, weight|
        shape = name.match?(/[qkv]_proj/) ? [HEAD, 32] : ([32, HEAD] if name.include?("o_proj"))
        [name, shape ? Tannin.randn(*shape) * 0.2 : weight]
      end
    end
  end

  def under_a_cap(script)
    skip "the address space is measured through Linux's /proc" unless File.exist?("/proc/self")
    assert_ruby("-retc", "-rtannin", "-e", HELPERS + script, large_head).split("\n")
  end

  def test_a_cache_that_cannot_grow_ends_one_request_and_grows_later
    assert_equal %w[true true true], under_a_cap(<<~RUBY)
      expected = [answer(unharmed, 20, 1), answer(unharmed, 900, 2)]
      leave(34)
      refusal = nil
      running = answer(model, 20, 1) do
        answer(model, 900, 2) unless refusal
      rescue Tannin::OutOfMemoryError => e
        refusal = e
      end
      leave(1000)
      p refusal.message.include?("out of memory"), running == expected.first
      p answer(model, 900, 2) == expected.last
    RUBY
  end

  def test_finished_texts_give_way_when_the_cache_cannot_grow
    assert_equal ["true", (24 << 20).to_s], under_a_cap(<<~RUBY)
      expected = answer(unharmed, 300, 1)
      leave(20)
      p answer(model, 300, 1) == expected, model.stats[:cache_bytes]
    RUBY
  end
end
