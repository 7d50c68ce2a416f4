# frozen_string_literal: true

require "timeout"
require_relative "llm_helper"

# Many users of one model.
class LLMSharingTest < LanguageTest
  # Of 64 tokens, in the tiny Llama's float32 cache.
  PAGE_BYTES = 2 * 2 * 64 * 16 * 4
  # Around a page, and around a chunk of a prompt.
  LENGTHS = [1, 2, 5, 63, 64, 65, 257, 258, 600].freeze
  ENDLESS = 1_000_000

  def prompt(length, seed = length)
    random = Random.new(seed)
    Array.new(length) { random.rand(3...320) }
  end

  def answer(model, ids, **options, &)
    model.generate(ids, max_tokens: 70, ignore_eos: true, **options, &)
  end

  def endless = llm(folder(max_position_embeddings: ENDLESS))

  # Starts a request, which stays in the batch. The lambda finishes it and gives its reply.
  def begun(model, ids, **options)
    pieces = Enumerator.new { |each| answer(model, ids, **options) { each << _1 } }.tap(&:next)
    -> { loop { pieces.next } }
  end

  def assert_idle(model) = assert_equal([0, 0], model.stats.values_at(:running, :waiting))

  def assert_same_alone_and_in_a_batch(source, **loading)
    model = llm(source, **loading)
    requests = LENGTHS.map { [prompt(_1), { temperature: _1.odd? ? 1.5 : 0, seed: _1 }] }
    alone = requests.map { |ids, options| answer(llm(source, **loading), ids, **options).ids }
    finishers = requests.map { |ids, options| begun(model, ids, **options) }
    assert_equal(alone, finishers.map { _1.call.ids })
    assert_operator model.stats[:steps], :<, 70 * requests.size / 2
    assert_idle model
  end

  def test_a_reply_has_the_same_tokens_alone_as_in_a_batch
    assert_same_alone_and_in_a_batch LLAMA
  end

  def test_the_same_with_quantized_weights_and_a_float16_cache
    assert_same_alone_and_in_a_batch "#{TINY}/llama-q8_0.gguf"
    assert_same_alone_and_in_a_batch LLAMA, quantize: :q4_0, cache: :float16
  end

  { "qwen3" => :q8_0, "qwen3_moe" => nil, "mistral_window" => :float16 }.each do |name, cache|
    define_method(:"test_the_same_for_#{name}") do
      assert_same_alone_and_in_a_batch folder("#{DECODERS}/#{name}", max_position_embeddings: 999),
                                       cache:
    end
  end

  def test_pages_and_chunks_give_the_tokens_of_one_pass_over_the_whole_text
    windowed = folder("#{DECODERS}/mistral_window", max_position_embeddings: 999,
                                                    sliding_window: 100)
    [llm, llm(windowed)].product(LENGTHS) do |model, length|
      ids = answer(model, prompt(length), max_tokens: 8).ids
      assert_equal model.logits(prompt(length) + ids[...-1])[-8..].argmax(-1).to_a, ids
    end
  end

  def test_smaller_caches_take_less_and_choose_likely_tokens
    source = folder("#{DECODERS}/qwen3")
    bytes = %i[float32 float16 q8_0].map do |cache|
      model = llm(source, cache:)
      ids = answer(model, IDS).ids
      model.logits(IDS + ids[...-1])[-70..].to_a.zip(ids) do |row, id|
        assert_in_delta row.max, row[id], 0.1
      end
      model.stats[:cache_bytes]
    end
    assert_equal [128, 64, 34], bytes.map { _1 * 128 / bytes.first }
  end

  def test_threads_each_get_their_own_reply
    model = llm
    orders = Array.new(60) { prompt(30) + prompt(4, _1) }.each_slice(3).to_a
    ask = ->(own, prompts) { prompts.map { answer(own, _1).text } }
    threads = orders.map { Thread.new(model, _1, &ask) }
    assert_equal orders.map { ask.call(llm, _1) }, threads.map(&:value)
    assert_idle model
  end

  def test_a_shared_start_is_not_computed_again
    model = llm
    assert_equal 0, answer(model, prompt(200)).cached_tokens
    [150, 128, 3].each do |shared|
      ids = prompt(200).first(shared) + [1] + prompt(20, shared)
      reply = answer(model, ids)
      assert_equal [shared, answer(llm, ids).ids], [reply.cached_tokens, reply.ids]
    end
    again = answer(model, prompt(200))
    assert_equal [198, answer(llm, prompt(200)).ids], [again.cached_tokens, again.ids]
  end

  def test_a_second_turn_computes_only_its_new_tokens
    model = llm
    first = answer(model, prompt(100))
    ids = first.prompt_ids + first.ids + prompt(9)
    second = answer(model, ids)
    assert_equal [169, answer(llm, ids).ids], [second.cached_tokens, second.ids]
  end

  def test_two_turns_may_follow_the_same_reply
    model = llm
    first = answer(model, prompt(100))
    turns = [1, 2].map { first.prompt_ids + first.ids + prompt(9, _1) }
    replies = turns.map { begun(model, _1) }.map(&:call)
    assert_equal(turns.map { answer(llm, _1).ids }, replies.map(&:ids))
    assert_operator replies.map(&:cached_tokens).min, :>=, 169
  end

  def test_the_cache_takes_a_page_for_each_64_tokens_and_a_second_turn_goes_on_in_the_last
    model = llm
    first = answer(model, prompt(100))
    assert_equal 3 * PAGE_BYTES, model.stats[:cache_bytes]
    answer(model, first.prompt_ids + first.ids + prompt(9), max_tokens: 5)
    assert_equal 3 * PAGE_BYTES, model.stats[:cache_bytes]
  end

  def test_a_running_request_shares_its_start_and_is_not_changed
    model = llm
    first = begun(model, prompt(100))
    assert_equal 90, answer(model, prompt(100).first(90) + [1, 1, 1]).cached_tokens
    assert_equal answer(llm, prompt(100)).ids, first.call.ids
  end

  def test_requests_wait_for_a_small_cache_and_all_finish
    model = llm(context: 256, cache_bytes: 5 * PAGE_BYTES)
    first, *others = Array.new(10) { prompt(20) + prompt(70 + (9 * _1)) }
    running = []
    finish = begun(model, first)
    ask = ->(ids) { answer(model, ids) { running << model.stats[:running] } }
    replies = others.map { Thread.new(_1, &ask) }.map(&:value) << finish.call
    assert_equal [*others, first].map { answer(llm, _1).ids }, replies.map(&:ids)
    assert_operator running.max, :<=, 2
    assert_operator model.stats[:cache_bytes], :<=, 5 * PAGE_BYTES
    assert_idle model
  end

  def test_past_the_queue_a_request_is_refused_and_the_others_go_on
    model = llm(queue: 0)
    finishers = Array.new(16) { begun(model, prompt(5, _1), max_tokens: 300) }
    assert_refused(Tannin::StateError, "queue of 0") { answer(model, IDS) }
    assert_equal [300] * 16, finishers.map { _1.call.ids.size }
    assert_equal 70, answer(model, IDS).ids.size
  end

  # The block ends an endless request, while another is in the same steps.
  def assert_ends_one_request
    model = endless
    other = begun(model, IDS, max_tokens: 400)
    yield ->(&block) { answer(model, prompt(9), max_tokens: nil, &block) }, model
    assert_equal answer(llm, IDS, max_tokens: 400).ids, other.call.ids
    assert_idle model
  end

  def test_break_or_an_error_in_the_block_ends_one_request
    assert_ends_one_request { |request| request.call { break } }
    assert_ends_one_request { |request| assert_raises(IOError) { request.call { raise IOError } } }
  end

  def test_timeout_ends_one_request
    assert_ends_one_request do |request|
      assert_raises(Timeout::Error) { Timeout.timeout(0.02) { request.call } }
    end
  end

  def test_killing_its_thread_ends_one_request
    assert_ends_one_request do |request, model|
      steps = model.stats[:steps]
      thread = Thread.new { request.call }
      Thread.pass until model.stats[:steps] > steps + 5
      thread.kill.join
    end
  end

  def test_a_trap_handler_may_use_the_model_and_ctrl_c_ends_one_request
    inner = nil
    assert_ends_one_request do |request, model|
      before = trap(:USR1) { raise Interrupt if (inner = answer(model, prompt(7)).ids) }
      Thread.new { sleep(0.02) && Process.kill(:USR1, Process.pid) }
      assert_raises(Interrupt) { request.call }
    ensure
      trap(:USR1, before)
    end
    assert_equal answer(llm, prompt(7)).ids, inner
  end

  def test_a_signal_reaches_a_request_while_another_thread_is_idle
    model = endless
    assert_signal_ends { answer(model, prompt(9), max_tokens: nil).finish_reason }
  end

  def test_a_signal_reaches_a_long_wait_that_follows_quick_pieces
    native = endless.instance_variable_get(:@native)
    assert_signal_ends do
      generation = native.generate_ids(prompt(9), JSON.generate(ignore_eos: true))
      5.times { generation.next_text }
      generation.reply
    end
  end

  def assert_signal_ends
    ended = in_child do
      trap(:USR1) { raise Interrupt }
      # The thread that sleeps first watches for signals, so the idle one does not.
      Thread.new { Queue.new.pop }
      sleep 0.05
      sender = spawn("sleep 0.2; kill -USR1 $PPID; sleep 10; kill -KILL $PPID",
                     %i[out err] => File::NULL, pgroup: true)
      yield
    rescue Interrupt
      Process.kill(:KILL, -sender)
      "interrupted"
    end
    assert_equal "interrupted", ended
  end

  def in_child
    IO.popen("-") do |child|
      next Timeout.timeout(60) { JSON.parse(child.read) } if child

      $stdout.syswrite(JSON.generate(yield))
    ensure
      exit!(0) unless child
    end
  end

  def test_a_forked_child_generates_even_while_a_thread_of_its_parent_does
    model = endless
    expected = [answer(model, IDS).ids, 0]
    ask = -> { [answer(model, IDS).ids, model.stats[:running]].tap { GC.start } }
    assert_equal expected, in_child(&ask)
    thread = Thread.new { answer(model, prompt(9), max_tokens: nil) }
    Thread.pass until model.stats[:running] == 1
    5.times { assert_equal expected, in_child(&ask) }
    assert_predicate thread, :alive?
  ensure
    thread&.kill&.join
  end

  def test_forked_children_draw_differently_without_a_seed
    model = llm
    assert_equal 2, Array.new(2) { in_child { answer(model, IDS, temperature: 2).ids } }.uniq.size
  end
end
