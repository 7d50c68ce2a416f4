# frozen_string_literal: true

require_relative "encoders_helper"
require_relative "llm_helper"

# Model#fit and Model#accuracy.
class ClassifierFitTest < TanninTest
  include EncoderAssertions

  ROWS = Array.new(10) { _1.even? ? ["cat, cat #{_1}", "cat"] : ["zzz z #{_1}", "sleep"] }.freeze

  def model(**options)
    Tannin.manual_seed(1)
    Tannin::Model.from_pretrained(folder_of("bert embedding"), labels: %w[cat sleep], **options)
  end

  def weights(model) = model.parameters.map(&:to_a)

  def test_it_takes_the_steps_of_a_loop_with_a_scheduler
    fitted = model
    losses = fitted.fit(ROWS, epochs: 2, lr: 0.01, batch_size: 4, schedule: :cosine)
    own = model.train
    optimizer = Tannin::Optim::AdamW.new(own.parameters, lr: 0.01)
    scheduler = Tannin::Optim::LRScheduler::CosineAnnealingLR.new(optimizer, t_max: 6)
    step = Tannin.compile { |x, y| own.call(**x).cross_entropy(y).tap { optimizer.minimize(_1) } }
    expected = Array.new(2) do
      ROWS.shuffle.each_slice(4).map(&:transpose).sum do |texts, labels|
        y = Tannin.tensor(labels.map { own.labels.index(_1) }, dtype: :int32)
        step.call(own.tokenize(texts), y).item.tap { scheduler.step } / 3
      end
    end
    assert_close expected, Tannin.tensor(losses)
    assert_close weights(own).flatten, Tannin.tensor(weights(fitted).flatten)
  end

  def test_it_learns_and_leaves_the_mode_and_reports_each_epoch
    learner = model
    seen = []
    _, bar = capture_io do
      losses = learner.fit(ROWS, epochs: 20, lr: 0.01) { |*each| seen << each }
      assert_equal (1..20).zip(losses), seen
    end
    assert_equal ["", false, 1.0], [bar, learner.training?, learner.accuracy(ROWS * 2)]
    assert_equal 0.75, learner.train.accuracy([*ROWS.first(3), [ROWS[0][0], :sleep]])
    assert_predicate learner, :training?
  end

  def test_frozen_parameters_stay
    learner = model
    learner.parameters.first.requires_grad = false
    before = weights(learner)
    learner.fit(ROWS, epochs: 1)
    assert_equal [true, false], before.zip(weights(learner)).values_at(0, -1).map { _1.uniq.one? }
  end

  def test_a_mistake_is_refused_before_any_step
    learner = model
    before = weights(learner)
    { [*ROWS, %w[a dog]] => "row 11: the model has no label dog", [] => "no rows",
      [*ROWS, ["a", nil]] => "row 11: expected a text", [["\xFF", "cat"]] => "row 1: the text",
      "tickets.csv" => "an Array or a Dataset" }.each do |rows, phrase|
      assert_refused(Tannin::InvalidArgumentError, phrase) { learner.fit(rows) }
    end
    { epochs: 0, batch_size: 0.5, schedule: :step, progress: 1, lr: -1 }.each do |name, value|
      assert_refused(Tannin::InvalidArgumentError) { learner.fit(ROWS, name => value) }
    end
    assert_equal before, weights(learner)
    assert_refused(Tannin::InvalidArgumentError, "2 labels") { model(labels: nil).fit(ROWS) }
  end

  def test_a_head_for_tokens_is_refused
    tagger = Tannin::Model.from_pretrained(folder_of("bert ner"))
    rows = [["cat", tagger.labels.first]]
    assert_refused(Tannin::InvalidArgumentError, "labels tokens") { tagger.accuracy(rows) }
  end

  def test_an_overflow_in_the_last_step_is_an_error
    assert_refused(Tannin::InvalidArgumentError, "epoch 1 diverged") do
      model.fit(ROWS, epochs: 1, batch_size: 10, lr: 1e30)
    end
  end
end

# LoRA#fit. The tests of fine_tune.rb have the paths that it refuses.
class AdapterFitTest < LanguageTest
  CHATS = %w[cat dog].map do |word|
    [{ role: "user", content: "#{word}?" }, { role: "assistant", content: word }]
  end.freeze

  def lora = Tannin::LoRA.new(llm.tap { Tannin.manual_seed(1) }, lr: 0.01)

  def test_it_takes_the_steps_of_a_loop_and_saves_each_epoch
    fitted = lora
    folder = scratch
    saved = []
    fitted.fit(CHATS, epochs: 2, schedule: :linear, save_to: folder) do
      saved << llm(adapter: folder).logits(IDS)
    end
    own = lora
    [[0.01, 0.0075], [0.005, 0.0025]].zip(saved) do |rates, logits|
      CHATS.shuffle.zip(rates) { |messages, lr| own.tap { _1.lr = lr }.train(messages) }
      assert_close own.to_llm.logits(IDS).to_a, logits
    end
    assert_equal 0.01, fitted.lr
  end

  def test_a_wrong_row_is_refused_before_any_step
    learner = lora
    before = learner.loss(CHATS.first)
    assert_refused(Tannin::InvalidArgumentError, "row 3") { learner.fit([*CHATS, CHATS[0][..0]]) }
    assert_equal before, learner.loss(CHATS.first)
  end
end
