# frozen_string_literal: true

require "timeout"
require_relative "encoders_helper"

# Calling a pipeline: its arguments, its results, and its manners in a server.
class PipelineTest < TanninTest
  include EncoderAssertions

  TEXTS = File.readlines("#{ROOT}/examples/ruby/data/sentences.txt", chomp: true, encoding: "UTF-8")
  MIXED = "Zoë 👩‍👧 met Crème in São Paulo, 東京 and the cafe\u0301. "

  def embed = @embed ||= pipeline_of("normalize")

  def assert_invalid(...) = assert_refused(Tannin::InvalidArgumentError, ...)

  def test_a_vector_has_the_same_bits_whatever_is_beside_it
    texts = Array.new(60) { TEXTS.rotate(_1).join(" <pad> ")[0, (_1 * 37) % 200] }
    all = [*FAMILIES.map { "#{_1} embedding" }, "dense", "layer norm"].map { pipeline_of(_1) }
    [*all, pipeline_of("wide", quantize: :int8)].each do |pipeline|
      alone = texts.map(&pipeline)
      assert alone == pipeline.call(texts), pipeline.inspect
      assert alone == pipeline.call(texts.reverse).reverse, pipeline.inspect
    end
  end

  def test_a_score_has_the_same_bits_whatever_is_beside_it
    ["bert text-classification", "biases"].map { pipeline_of(_1) }.each do |classify|
      assert_equal TEXTS.map(&classify), classify.call(TEXTS)
    end
  end

  def test_thousands_of_texts_keep_their_order
    assert embed.call(TEXTS.first(7)) * 300 == embed.call(TEXTS.first(7) * 300)
  end

  def test_an_empty_list_gives_an_empty_list
    ["normalize", "bert text-classification", "bert ner"].each do |name|
      assert_equal [], pipeline_of(name).call([])
    end
    assert_equal [0, 16], embed.call([], tensor: true).shape
    assert_equal [], pipeline_of("bert reranking").call("why?", [])
    assert_equal [[], []], pipeline_of("bert ner").call(["", " \n"])
  end

  def test_a_vector_is_an_array_of_floats_or_a_tensor
    assert_equal [Float] * embed.dimensions, embed.call("cat").map(&:class)
    assert_equal Tannin.tensor(embed.call("cat")), embed.call("cat", tensor: true)
    assert_equal Tannin.tensor(embed.call(TEXTS)), embed.call(TEXTS, tensor: true)
  end

  def test_top_k_keeps_the_best
    rank = pipeline_of("bert reranking")
    best = rank.call("why?", TEXTS).first(2).map { _1.merge(text: TEXTS[_1[:doc_id]]) }
    assert_equal best, rank.call("why?", TEXTS, top_k: 2, return_documents: true)
    assert_equal TEXTS.size, rank.call("why?", TEXTS, top_k: 1 << 70).size

    classify = pipeline_of("bert text-classification")
    all = classify.call("cat", top_k: nil)
    assert_equal %w[bug billing other], classify.labels
    assert_equal [all.first, all.first(2), all], [1, 2, 9].map { classify.call("cat", top_k: _1) }
  end

  # The words of a text's entities and of an answer, which must be what their spans cut out.
  def words_in(text, ner, answerer)
    spans = [*ner.call(text), answerer.call("Who?", text)]
    words = spans.map { _1[:word] || _1[:answer] }
    assert_equal words, (spans.map { text[_1[:start]..._1[:end]] })
    words.map { text.encoding == Encoding::BINARY ? _1 : _1.encode("UTF-8").b }
  end

  def test_spans_index_the_string_that_was_given
    FAMILIES.each do |family|
      pipelines = %w[ner question-answering].map { pipeline_of("#{family} #{_1}") }
      { MIXED * 9 => %w[UTF-16LE GB18030], "Zoë à São Paulo " * 9 => %w[ISO-8859-1] }
        .each do |text, encodings|
        words = words_in(text, *pipelines)
        others = [text.b, *encodings.map { text.encode(_1) }]
        others.each { assert_equal words, words_in(_1, *pipelines) }
      end
    end
  end

  def test_an_encoding_that_spans_cannot_index_is_refused
    ner, answerer = %w[ner question-answering].map { pipeline_of("bert #{_1}") }
    %w[UTF-16 UTF8-MAC].map { "Zoë à São Paulo".encode(_1) }.each do |text|
      assert_refused(Tannin::InvalidArgumentError, "encode it") { ner.call(text) }
      assert_refused(Tannin::InvalidArgumentError, "encode it") { answerer.call("Who?", text) }
    end
  end

  def test_entities_are_whole_words_in_order_up_to_the_end_of_a_long_text
    text = TEXTS.join(" ") * 20
    entities = pipeline_of("bert ner").call(text)
    edges = entities.flat_map { _1.values_at(:start, :end) }
    assert_equal edges.sort, edges
    assert_operator edges.last, :>, text.size - 200
    assert_empty(edges.select { _1.positive? && text[_1 - 1, 2].match?(/[[:alpha:]]{2}/) })
  end

  def test_bad_arguments_are_refused_by_name
    assert_invalid("summarization", "reranking") { Tannin.pipeline("summarization") }
    [nil, :cat, [1], [["cat"]]].each { |input| assert_invalid("String") { embed.call(input) } }
    assert_invalid("UTF-8") { embed.call("caf\xE9") }
    assert_invalid("tensor") { embed.call("cat", tensor: "yes") }
    assert_invalid("not both") { embed.call("cat", prompt: "a", prompt_name: :query) }
    assert_invalid("title", "passage") { pipeline_of("prompts").call("cat", prompt_name: :title) }
    assert_invalid("documents") { pipeline_of("bert reranking").call("why?", "one") }
    assert_invalid("top_k") { pipeline_of("bert reranking").call("why?", TEXTS, top_k: -1) }
    assert_invalid("text_pair") do
      pipeline_of("bert text-classification").call(TEXTS, text_pair: "one")
    end
  end

  def test_a_question_needs_words_and_room_for_its_context
    qa = pipeline_of("bert question-answering")
    assert_invalid("question is empty") { qa.call(question: " ", context: "the cat") }
    assert_invalid("context is empty") { qa.call(question: "Who?", context: "") }
    assert_invalid("shorten") { qa.call(question: TEXTS.join, context: "the cat") }
  end

  def test_threads_share_one_pipeline
    alone = TEXTS.map { embed.call([_1] * 40) }
    threads = TEXTS.map { |text| Thread.new { Array.new(5) { embed.call([text] * 40) }.uniq } }
    assert alone.zip == threads.map(&:value)
  end

  def test_a_worker_that_is_forked_during_another_threads_call_answers
    expected = embed.call(TEXTS * 20)
    busy = Thread.new { loop { embed.call(TEXTS * 200, tensor: true) } }
    5.times do
      sleep 0.03
      child = Process.detach(fork { exit!(embed.call(TEXTS * 20) == expected) })
      Process.kill(:KILL, child.pid) unless child.join(60)
      assert_predicate child.value, :success?
    end
  ensure
    busy&.kill&.join
  end

  def test_a_long_call_yields_to_timeout_and_leaves_the_pipeline_whole
    book = TEXTS.join(" ") * 10_000
    { "normalize" => [[TEXTS.join] * 100_000], "bert ner" => [book],
      "bert question-answering" => ["Who?", book] }.each do |name, arguments|
      pipeline = pipeline_of(name, device: :ref)
      assert_raises(Timeout::Error) { Timeout.timeout(0.3) { pipeline.call(*arguments) } }
      assert_calls pipeline, calls_of(name)
    end
  end
end
