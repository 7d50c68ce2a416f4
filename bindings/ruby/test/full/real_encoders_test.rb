# frozen_string_literal: true

require_relative "../encoders_helper"

# Encoders from the hub, against `transformers` and `sentence-transformers` as they run here.
class RealEncodersTest < TanninTest
  include EncoderAssertions

  MINILM = "sentence-transformers/all-MiniLM-L6-v2"
  MODELS = {
    MINILM => "embedding",
    "sentence-transformers/all-mpnet-base-v2" => "embedding",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2" => "embedding",
    "intfloat/e5-small-v2" => "embedding",
    "google-bert/bert-base-uncased" => "embedding",
    "answerdotai/ModernBERT-base" => "embedding",
    "cross-encoder/ms-marco-MiniLM-L6-v2" => "reranking",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english" => "text-classification",
    "distilbert/distilbert-base-cased-distilled-squad" => "question-answering",
    "dslim/bert-base-NER" => "ner"
  }.freeze
  WORDS = %w[why what how who when no yes ok the and of to it I thanks hello help cat Paris].freeze
  # Most of their tokens are marks, whose activations have the largest outliers.
  SHORT = [
    "", " ", "\n", *"!".."/", *":".."@", *"0".."9", *"a".."z",
    *WORDS.product(["", "?", "!", "."]).map(&:join),
    *"42 1999 3.14 1/2 -1 1e9 ... ?! !!! ??? --- () :)".split,
    *"é ß Ω 你好 日本 한국어 да مرحبا שלום नमस्ते 🙂".split,
    *%w[<s> </s> <pad> <mask> [CLS] [SEP] [MASK]].flat_map { [_1, _1 * 2, "a #{_1}"] },
    "thank you", "why not?", "is it?", "x y", "a b c d", "no no no no", "how do I deploy?"
  ].freeze
  PEERS = ENV.fetch("TANNIN_PEERS") { "#{Dir.home}/.cache/tannin/peers" }

  # Python is slow to start, so one run serves all the models.
  def self.expected = @expected ||= yield

  def fetched(model)
    Tannin::Hub.resolve(model)
  rescue Tannin::FileError => e
    block_given? ? yield : skip(e.message)
  end

  # The calls and their results, for each pair of a task and a folder.
  def python(folders)
    python = "#{PEERS}/venv/bin/python"
    skip "there is no #{python}; run make peers with a network" unless File.exist?(python)
    script = "#{ROOT}/tests/fixtures/encoders_transformers.py"
    out = "#{scratch}/out.json"
    output, status = Open3.capture2e(python, script, out, *folders.map { _1.join("=") })
    assert_predicate status, :success?, output
    folders.zip(JSON.parse(File.read(out, encoding: "UTF-8")).values).to_h
  end

  def expected(model)
    key = [MODELS[model], fetched(model)]
    all = self.class.expected do
      python(MODELS.map { |name, task| [task, fetched(name) { nil }] }.select(&:last))
    end
    all.fetch(key)
  end

  # The `exact` vectors are those of `texts`. The short texts are compared with our own float32.
  def assert_close_in_int8(model, texts, exact)
    exact += Tannin.pipeline("embedding", model).call(SHORT)
    found = Tannin.pipeline("embedding", model, quantize: :int8).call(texts += SHORT)
    assert_empty(texts.zip(cosines(exact, found)).reject { |_, cosine| cosine > 0.998 })
  end

  MODELS.each do |model, task|
    define_method(:"test_#{model}_gives_what_python_gives") do
      calls = expected(model)
      assert_calls Tannin.pipeline(task, model), calls, 1e-4
    end
    next unless task == "embedding"

    define_method(:"test_#{model}_stays_close_in_int8") do
      (texts,), _, exact = expected(model).first
      assert_close_in_int8 model, texts, exact
    end
  end

  def test_xlm_roberta_stays_close_in_int8
    assert_close_in_int8 fetched("FacebookAI/xlm-roberta-base"), [], []
  end

  # The example's folder, a changed embedder, and a new head on each architecture.
  def saved_folders
    output, error, = run_example("classify", "--out", trained = scratch)
    assert_operator output[/accuracy: (\d+)%/, 1].to_i, :>=, 80, output + error
    embedder = Tannin::Model.from_pretrained(MINILM)
    embedder.load_state_dict(embedder.state_dict.transform_values { _1 * 0.9 })
    tiny = FAMILIES.map do |family|
      Tannin::Model.from_pretrained(folder_of("#{family} pretraining"), labels: %w[né oui])
    end
    folders = [embedder, *tiny].map { |model| scratch.tap { model.save_pretrained(_1) } }
    [["embedding", folders.shift], *["text-classification"].product([trained, *folders])]
  end

  def test_python_loads_the_folders_that_are_saved
    fetched(MINILM)
    python(saved_folders).each { |key, calls| assert_calls Tannin.pipeline(*key), calls, 1e-4 }
  end

  def test_the_manual_gives_what_it_says
    [MINILM, *MODELS.keys.last(4)].each { fetched(_1) }
    assert_ruby("-e", checked_examples("docs/models.md"))
  end

  def test_search_finds_a_line_that_shares_no_word_with_the_query
    fetched(MINILM)
    output, = run_example("search", "feline napping")
    assert_match(/\Afeline napping\n.*The cat slept/, output)
  end

  def test_memory_is_flat_over_a_hundred_thousand_texts
    skip "memory is read from /proc" unless File.exist?("/proc/self/status")
    early, late = assert_ruby("-rtannin", "-e", <<~RUBY, folder_of("dense")).split.map(&:to_i)
      embed = Tannin.pipeline("embedding", ARGV[0])
      random = Random.new(0)
      [20_000, 80_000].each do |left|
        while left > 0
          texts = Array.new(random.rand(1..40)) { random.rand(36**random.rand(1..40)).to_s(36) }
          left -= embed.call(texts).size
        end
        GC.start
        puts File.read("/proc/self/status")[/VmRSS:\\s*(\\d+)/, 1]
      end
    RUBY
    assert_operator late - early, :<, 4000, "kB more, after #{early}"
  end
end
