# frozen_string_literal: true

require_relative "encoders_helper"

# A model's files, as people publish them: each setting and tensor is honoured, or refused by name.
class EncodersTest < TanninTest
  include EncoderAssertions

  CASES.each_key do |name|
    define_method(:"test_#{name.tr(" ", "_")}_gives_what_python_gives") do
      assert_calls pipeline_of(name), calls_of(name)
    end
  end

  def gguf(task, name) = Tannin.pipeline(task, "#{ENCODERS}/#{name}.gguf")

  def assert_unusable(folder, *phrases, task: "embedding", as: Tannin::FormatError)
    assert_refused(as, *phrases) { Tannin.pipeline(task, folder) }
  end

  # A GGUF file names its pooling, and llama.cpp normalizes.
  def test_a_gguf_whole_or_in_parts_embeds_as_its_folder_does
    { "bert" => "normalize", "split-00001-of-00002" => "pooling cls",
      "modernbert" => "old modernbert" }.each do |file, name|
      (texts,), _, vectors = calls_of(name).first
      assert_close Tannin.tensor(vectors).normalize,
                   gguf("embedding", file).call(texts, tensor: true), 1e-4
    end
  end

  def test_a_gguf_classifies_as_its_folder_does
    assert_calls gguf("text-classification", "distilbert"),
                 calls_of("distilbert text-classification"), 1e-4
  end

  # llama.cpp gives the logit. Its positions do not skip a literal <pad>, so that text is left out.
  def test_a_gguf_ranks_with_the_logits_of_its_folder
    (query, documents), _, ranked = calls_of("roberta reranking").first
    logits = gguf("reranking", "roberta").call(query, documents).to_h(&:values)
    ranked.map(&:values).reject { |id, _| documents[id].include?("<pad>") }.each do |id, score|
      assert_in_delta score, 1 / (1 + Math.exp(-logits[id])), 1e-4
    end
  end

  def test_a_gguf_may_keep_a_matrix_of_one_row_as_a_vector
    file = Tannin::TensorFile.new("#{ENCODERS}/roberta.gguf")
    tensors = file.to_h.transform_values { _1.ndim == 2 ? _1.squeeze(0) : _1 }
    refute_equal file.to_h.values.map(&:shape), tensors.values.map(&:shape)
    Tannin.save(path = "#{scratch}/model.gguf", tensors,
                metadata: file.metadata, metadata_types: file.metadata_types)
    inputs, = calls_of("roberta reranking").first
    assert_equal gguf("reranking", "roberta").call(*inputs),
                 Tannin.pipeline("reranking", path).call(*inputs)
  end

  def test_a_gguf_that_lacks_a_part_names_it
    FileUtils.cp("#{ENCODERS}/split-00001-of-00002.gguf", folder = scratch)
    assert_unusable "#{folder}/split-00001-of-00002.gguf", "00002-of-00002", as: Tannin::FileError
    assert_unusable "#{ENCODERS}/split-00002-of-00002.gguf", "00001-of-00002"
  end

  def test_a_missing_shard_is_named
    File.delete(shard = Dir["#{folder = folder_of("shards")}/model-*"].max)
    assert_unusable folder, File.basename(shard), as: Tannin::FileError
  end

  def test_sixteen_bit_weights_give_the_numbers_of_their_values
    folder = folder_with_tensors("normalize") { |all| all.transform_values { _1.to(:float16) } }
    assert_calls Tannin.pipeline("embedding", folder), calls_of("normalize")
  end

  def test_quantized_weights_stay_close
    (texts,), _, exact = calls_of("wide").first
    { int8: 0.998, q4_0: 0.9 }.each do |quantize, bound|
      found = cosines(exact, pipeline_of("wide", quantize:).call(texts))
      assert_includes bound..0.999_999, found.min
    end
    assert_refused(Tannin::InvalidArgumentError, ":int8") { pipeline_of("wide", quantize: :int4) }
  end

  # The same function, with one channel of attention's values far larger than the others.
  def test_an_outlier_channel_does_not_spoil_int8
    folder = folder_with_tensors("wide") do |all|
      all.to_h do |name, weight|
        factors = -> { Tannin.tensor(Array.new(weight.shape.first) { _1 == 5 ? 200.0 : 1.0 }) }
        case name
        when /value\.weight/ then [name, weight * factors.call.unsqueeze(1)]
        when /value\.bias/ then [name, weight * factors.call]
        when /attention\.output\.dense\.weight/ then [name, weight / factors.call]
        else [name, weight]
        end
      end
    end
    (texts,), _, exact = calls_of("wide").first
    found = Tannin.pipeline("embedding", folder, quantize: :int8).call(texts)
    assert_includes 0.998..0.999_999, cosines(exact, found).min
  end

  def test_a_model_for_another_task_is_refused_with_the_name_of_its_own
    tasks = %w[embedding reranking text-classification ner question-answering]
    # A reranker is also a classifier with one label.
    (tasks.permutation(2).to_a - [%w[reranking text-classification]]).each do |own, task|
      assert_unusable folder_of("bert #{own}"), own, task:
    end
    assert_unusable folder_of("saved reranker"), "reranking"
    assert_unusable "#{ENCODERS}/roberta.gguf", "reranking"
  end

  def test_a_setting_that_is_not_followed_is_refused_by_name
    { "normalize" => { model_type: "albert", is_decoder: true, hidden_act: "mish",
                       position_embedding_type: "relative_key", pruned_heads: { "0" => [1] },
                       auto_map: { AutoModel: "own.Model" }, hidden_size: "16",
                       quantization_config: { load_in_8bit: true }, num_hidden_layers: 1 << 30,
                       architectures: ["BertForMultipleChoice"] },
      "modernbert embedding" => { rope_scaling: { factor: 2 }, layer_types: %w[linear_attention] } }
      .each do |name, settings|
      settings.each do |key, value|
        phrase = key == :pruned_heads ? "[1]" : key.to_s
        assert_unusable folder_of(name, "config.json" => { key.to_s => value }), phrase
      end
    end
  end

  def test_a_module_that_is_not_followed_is_refused_by_name
    [["1_Pooling/config.json", "pooling_mode", "median"],
     ["2_Dense/config.json", "activation_function", "own.Swirl"],
     ["sentence_bert_config.json", "model_args", { trust_remote_code: true }],
     ["config_sentence_transformers.json", "model_type", "SparseEncoder"],
     ["config_sentence_transformers.json", "default_prompt_name", "absent"]].each do |file, key, to|
      assert_unusable folder_of("dense", file => { key => to }), key
    end
    { /sentence_transformers[\w.]*Normalize/ => "own.Module", "Normalize" => "LSTM",
      "1_Pooling" => "../1_Pooling" }.each do |old, new|
      path = "#{folder_of("normalize")}/modules.json"
      File.write(path, File.read(path).gsub(old, new))
      assert_unusable File.dirname(path), new
    end
  end

  def test_a_folder_without_its_pooling_is_refused
    FileUtils.rm_r("#{folder = folder_of("pooling cls")}/1_Pooling")
    assert_unusable folder, "1_Pooling"
  end

  def test_tensors_that_do_not_fit_the_settings_are_named
    { "layer.1" => { "num_hidden_layers" => 1 }, "layer.2" => { "num_hidden_layers" => 3 },
      "intermediate.dense" => { "intermediate_size" => 32 } }.each do |phrase, settings|
      assert_unusable folder_of("normalize", "config.json" => settings), phrase
    end
  end

  def test_a_scale_beside_a_weight_is_refused_with_no_advice_to_cast
    name = "encoder.layer.0.output.dense.weight"
    %i[float32 int32].each do |dtype|
      folder = folder_with_tensors("normalize") do |all|
        all.merge(name => (all[name] * 100).to(dtype), "#{name}_scale" => Tannin.tensor([0.01]))
      end
      message = assert_raises(Tannin::FormatError) { Tannin.pipeline("embedding", folder) }.message
      assert_includes message, name
      refute_includes message, "cast"
    end
  end

  def test_a_pickle_is_never_opened
    { "normalize" => ".", "dense" => "2_Dense" }.each do |name, place|
      File.delete("#{folder = folder_of(name)}/#{place}/model.safetensors")
      FileUtils.cp("#{ROOT}/tests/fixtures/files/pickle.pt", "#{folder}/#{place}/pytorch_model.bin")
      assert_unusable folder, "pickle", "safetensors", as: Tannin::FileError
    end
  end

  def test_weights_that_are_not_numbers_are_refused
    folder = folder_with_tensors("normalize") { |all| all.transform_values { _1 * Float::NAN } }
    assert_unusable folder, "NaN"

    path = "#{folder_of("dense")}/2_Dense/model.safetensors"
    Tannin.save(path, Tannin.load(path).transform_values { _1 * Float::NAN })
    assert_unusable File.dirname(path, 2), "NaN"
  end

  def test_a_nan_that_only_some_texts_reach_is_refused_for_those
    id = Tannin::Tokenizer.from_pretrained(folder_of("normalize")).token_to_id("cat")
    embed = Tannin.pipeline("embedding", folder_with_tensors("normalize") do |all|
      rows = all[name = "embeddings.word_embeddings.weight"].to_a.tap { _1[id][0] = Float::NAN }
      all.merge(name => Tannin.tensor(rows))
    end)
    assert_refused(Tannin::FormatError, "NaN") { embed.call(["a dog", "a cat"]) }
    assert_equal pipeline_of("normalize").call("a dog"), embed.call("a dog")
  end

  def test_files_that_windows_saved_give_the_same_vectors
    Dir["#{folder = folder_of("dense")}/**/*.json"].each do |path|
      text = JSON.pretty_generate(JSON.parse(File.read(path, encoding: "UTF-8")))
      File.binwrite(path, "\uFEFF#{text.gsub("\n", "\r\n")}")
    end
    assert_calls Tannin.pipeline("embedding", folder), calls_of("dense")
  end

  def test_a_pipeline_outlives_its_files
    embed = Tannin.pipeline("embedding", folder = folder_of("dense"))
    Dir["#{folder}/**/*.*"].each { File.write(_1, "") }
    assert_calls embed, calls_of("dense")
  end
end
