# frozen_string_literal: true

require_relative "encoders_helper"

# `Tannin::Model` on padded batches, against PyTorch.
class EncoderTrainingTest < TanninTest
  include EncoderAssertions

  CLASSIFIER = "bert text-classification"
  TEXTS = ["the cat", "a dog sat on the mat", "rain"].freeze

  def model_of(name, **options) = Tannin::Model.from_pretrained(folder_of(name), **options)

  def integers(values) = Tannin.tensor(values, dtype: :int32)

  def output(model) = model.call(**model.tokenize(TEXTS))

  # A lambda that takes one step towards a label for each text, and gives the loss.
  def trainer(model, optimizer = Tannin::Optim::AdamW.new(model.parameters, lr: 0.01))
    step = Tannin.compile do |batch, y|
      model.call(**batch).cross_entropy(y).tap { optimizer.minimize(_1) }
    end
    ->(batch = model.tokenize(TEXTS), targets = [1, 0, 1]) { step.call(batch, integers(targets)) }
  end

  CASES.select { |_, own| own["padded"] }.each do |name, own|
    facts = own["padded"]

    define_method(:"test_#{name.tr(" ", "_")}_gives_pytorchs_output") do
      model = model_of(name)
      batch = model.tokenize(*facts.values_at("texts", "pairs"))
      assert_equal facts["inputs"], (batch.to_h { |key, values| [key.name, values.to_a] })
      found = model.call(**batch)
      found = found[batch[:attention_mask].to(:bool)].to_a.map { _1.first(5) } if found.shape[2]
      assert_alike facts["output"], found.to_a, 2e-5
    end
    next unless facts["losses"]

    define_method(:"test_#{name.tr(" ", "_")}_trains_as_in_pytorch") do
      model = model_of(name)
      batch = model.tokenize(*facts.values_at("texts", "pairs"))
      gradients = Tannin.compile do |inputs, y|
        Tannin.grad(model.call(**inputs).cross_entropy(y), model.named_parameters)
      end.call(batch, integers(facts["targets"]))
      norms = gradients.to_h { |key, values| [key.to_sym, (values * values).sum.sqrt.item] }
      assert_alike facts["gradient_norms"], norms, 1e-4
      step = trainer(model, Tannin::Optim::SGD.new(model.parameters, lr: 0.05))
      assert_alike facts["losses"], Array.new(3) { step.call(batch, facts["targets"]).item }, 1e-4
    end
  end

  FAMILIES.each do |family|
    define_method(:"test_#{family}_learns_new_labels_and_saves_a_folder_for_the_pipeline") do
      Tannin.manual_seed(1)
      model = model_of("#{family} pretraining", labels: %w[né oui]).train
      trainer(model).then { |step| 40.times { step.call } }
      model.eval.save_pretrained(folder = "#{scratch}/new/model")
      assert_equal output(model), output(Tannin::Model.from_pretrained(folder))
      found = Tannin.pipeline("text-classification", folder).call(TEXTS)
      assert_equal %w[oui né oui], (found.map { _1[:label] })
      assert_close found.map { _1[:score] }, output(model).softmax.max(dim: 1)
    end
  end

  def test_a_saved_copy_gives_what_the_original_does
    ["dense", "prompts", "do_lower_case", "length of the module", "length of the tokenizer",
     "transformer in a subfolder", "gamma and beta", "vocab.txt", "shards", "Infinity",
     "old reranker", "saved reranker", "regression", "mpnet question-answering"].each do |name|
      model_of(name).save_pretrained(folder = scratch)
      assert_calls Tannin.pipeline(CASES[name]["task"], folder), calls_of(name)
    end
  end

  def test_a_save_over_another_model_leaves_none_of_its_settings
    folder = folder_of("dense")
    model_of("bert embedding").save_pretrained(folder)
    assert_calls Tannin.pipeline("embedding", folder), calls_of("bert embedding")
  end

  def test_a_gguf_is_saved_as_a_folder
    Tannin::Model.from_pretrained("#{ENCODERS}/distilbert.gguf").save_pretrained(folder = scratch)
    assert_calls Tannin.pipeline("text-classification", folder),
                 calls_of("distilbert text-classification")
  end

  def test_a_head_stays_only_for_its_own_labels_and_a_new_one_follows_the_seed
    own = output(model_of(CLASSIFIER))
    assert_equal own, output(model_of(CLASSIFIER, labels: %i[bug billing other]))
    others = [1, 1, 2].map do |seed|
      Tannin.manual_seed(seed)
      output(model_of(CLASSIFIER, labels: %w[other bug billing]))
    end
    assert_equal [0, 0, 2, 3], ([*others, own].then { |all| all.map { all.index(_1) } })
  end

  def test_dropout_acts_only_while_training
    model = model_of(CLASSIFIER)
    refute_predicate model, :training?
    calm = output(model)
    refute_equal output(model.train), output(model)
    assert_equal calm, output(model.eval)
  end

  def test_a_copy_keeps_its_values_and_saves_them
    copy = (model = model_of(CLASSIFIER)).dup
    before = output(model)
    trainer(model).call
    refute_equal before, output(model)
    assert_equal before, output(copy)
    copy.save_pretrained(folder = scratch)
    assert_calls Tannin.pipeline("text-classification", folder), calls_of(CLASSIFIER)
  end

  def test_a_checkpoint_resumes_to_the_bit
    path = "#{scratch}/run.safetensors"
    losses = %i[save load].map do |action|
      model = model_of(CLASSIFIER).train
      step = trainer(model, optimizer = Tannin::Optim::AdamW.new(model.parameters))
      2.times { step.call } if action == :save
      Tannin::Checkpoint.new(model, optimizer:).public_send(action, path)
      Array.new(3) { step.call.item }
    end
    assert_equal(*losses)
  end

  def test_quantized_layers_stay_frozen_under_a_head_that_learns
    model = model_of("wide", labels: %w[a b], quantize: :int8)
    layer = model.named_parameters["bert.encoder.layer.0.output.dense.weight"]
    assert_equal [:q8_0, false], [layer.dtype, layer.requires_grad?]
    floats = model.parameters.select(&:requires_grad?)
    step = trainer(model, Tannin::Optim::AdamW.new(floats, lr: 0.01))
    assert_operator Array.new(30) { step.call.item }.last, :<, 0.1
  end

  def test_bad_labels_and_batches_are_refused
    [[], %w[a a], "a"].each do |labels|
      assert_refused(Tannin::InvalidArgumentError, "label") { model_of(CLASSIFIER, labels:) }
    end
    model = model_of(CLASSIFIER)
    assert_refused(Tannin::ShapeError, "65", "64") { model.call(integers([[5] * 65])) }
    assert_refused(Tannin::ShapeError, "[sequences, tokens]") { model.call(integers([5, 6])) }
    assert_refused(Tannin::ShapeError, "mask") do
      model.call(integers([[5, 6]]), attention_mask: integers([[1]]))
    end
    assert_refused(Tannin::Error, "1000") { model.call(integers([[5, 1000]])) }
    assert_equal [1, 64], model.tokenize(["a " * 99])[:input_ids].shape
  end
end
