# frozen_string_literal: true

require_relative "../tokenizers_helper"

# The tokenizers of models from the hub, against `AutoTokenizer` as it runs here.
class RealTokenizersTest < TanninTest
  include TokenizerAssertions

  MODELS = %w[
    sentence-transformers/all-MiniLM-L6-v2 sentence-transformers/all-mpnet-base-v2
    sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 intfloat/e5-small-v2
    google-bert/bert-base-uncased answerdotai/ModernBERT-base cross-encoder/ms-marco-MiniLM-L6-v2
    distilbert/distilbert-base-uncased-finetuned-sst-2-english
    distilbert/distilbert-base-cased-distilled-squad dslim/bert-base-NER FacebookAI/roberta-base
    FacebookAI/xlm-roberta-base distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct
  ].freeze
  PEERS = ENV.fetch("TANNIN_PEERS") { "#{Dir.home}/.cache/tannin/peers" }
  LLAMA_CPP = "llama_cpp_python-*/vendor/llama.cpp"

  def peer(pattern)
    Dir["#{PEERS}/#{pattern}"].first || skip("there is no #{pattern}; run make peers")
  end

  def python(*arguments)
    output, status = Open3.capture2e(peer("venv/bin/python"), *arguments)
    assert_predicate status, :success?, output
  end

  def fetched(model)
    Tannin::Hub.resolve(model, weights: false)
  rescue Tannin::FileError => e
    skip e.message
  end

  # What `AutoTokenizer` gives for each folder.
  def expected(*folders)
    Dir.mktmpdir do |scratch|
      python("#{ROOT}/tests/fixtures/tokenizers_transformers.py", "#{scratch}/out", *folders)
      JSON.parse(File.read("#{scratch}/out")).values_at(*folders)
    end
  end

  MODELS.each do |model|
    define_method("test_#{model}_is_as_in_transformers_which_loads_it_once_it_is_saved") do
      folder = fetched(model)
      tokenizer = Tannin::Tokenizer.from_pretrained(model)
      Dir.mktmpdir do |saved|
        FileUtils.cp("#{folder}/config.json", saved)
        tokenizer.save_pretrained(saved)
        expected(folder, saved).each { assert_like_transformers tokenizer, _1 }
      end
    end
  end

  def texts_of(gguf) = File.read("#{gguf}.inp", encoding: "UTF-8").split("\n__ggml_vocab_test__\n")

  def rows_of(lines) = lines.lines.map { _1.split.map(&:to_i) }

  # llama.cpp has no vocabulary of these kinds, so both are given Llama 3's under their names.
  %w[tekken gpt-4o].each do |pre|
    define_method("test_the_pre_tokenizer_#{pre}_gives_the_ids_of_llama_cpp") do
      file = Tannin::TensorFile.new(source = peer("#{LLAMA_CPP}/models/ggml-vocab-llama-bpe.gguf"))
      texts = texts_of(source) << "getElementById isn't toString();\n// 12345"
      Dir.mktmpdir do |scratch|
        Tannin.save(path = "#{scratch}/m.gguf", {},
                    metadata: file.metadata.merge("tokenizer.ggml.pre" => pre),
                    metadata_types: file.metadata_types)
        expected = rows_of(IO.popen([peer("models_llama"), "tokens", path, *texts], &:read))
        tokenizer = Tannin::Tokenizer.from_pretrained(path)
        assert_equal(expected, texts.map { tokenizer.encode(_1) })
      end
    end
  end

  # llama.cpp comes with vocabularies, and with the ids that Python gave for some texts.
  %w[bert-bge gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 refact starcoder].each do |name|
    define_method("test_the_gguf_vocabulary_#{name}_gives_the_recorded_ids") do
      path = peer("#{LLAMA_CPP}/models/ggml-vocab-#{name}.gguf")
      tokenizer = Tannin::Tokenizer.from_pretrained(path)
      rows = texts_of(path).zip(rows_of(File.read("#{path}.out")))
      assert_operator rows.size, :>, 20
      rows.each { |text, ids| assert_equal ids, tokenizer.encode(text, add_special_tokens: false) }
    end
  end

  %w[sentence-transformers/all-MiniLM-L6-v2 answerdotai/ModernBERT-base].each do |model|
    define_method("test_#{model}_gives_the_same_tokens_once_converted_to_gguf") do
      Dir.mktmpdir do |scratch|
        options = ["--vocab-only", "--outtype", "f32", "--outfile", path = "#{scratch}/m.gguf"]
        python(peer("#{LLAMA_CPP}/convert_hf_to_gguf.py"), folder = fetched(model), *options)
        assert_answers Tannin::Tokenizer.from_pretrained(path), expected(folder).first
      end
    end
  end

  def test_the_gguf_vocabulary_of_xlm_roberta_gives_the_ids_of_its_folder
    path = peer("#{LLAMA_CPP}/models/ggml-vocab-nomic-bert-moe.gguf")
    answers = expected(fetched("FacebookAI/xlm-roberta-base")).first["answers"]
    ids = answers.map { |call, rows| [call, rows.slice("ids")] }
    assert_answers Tannin::Tokenizer.from_pretrained(path), { "answers" => ids }
  end

  def test_transformers_loads_each_tiny_tokenizer_once_it_is_saved
    Dir.mktmpdir do |scratch|
      tiny = CASES.keys.map { pretrained(_1) } +
             Dir["#{VOCABULARIES}/*.gguf"].map { Tannin::Tokenizer.from_pretrained(_1) }
      folders = tiny.map.with_index { |one, at| "#{scratch}/#{at}".tap { one.save_pretrained(_1) } }
      tiny.zip(expected(*folders)) { |tokenizer, facts| assert_answers tokenizer, facts }
    end
  end
end
