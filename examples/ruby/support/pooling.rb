# frozen_string_literal: true

require "tannin"

# From the vectors of a sentence's tokens to one, as a model's sentence-transformers files ask.
class Pooling
  STAGES = [%w[Transformer Pooling], %w[Transformer Pooling Normalize]].freeze
  # Newer files name a mode, and older ones have a flag for each.
  MODES = { "mean" => :mean, "pooling_mode_mean_tokens" => :mean,
            "cls" => :first, "pooling_mode_cls_token" => :first }.freeze

  def initialize(checkpoint)
    @checkpoint = checkpoint
    modules = checkpoint.optional("modules.json", Array)
    @mode = modules ? mode(folder(modules)) : :mean
  end

  # @param hidden [Tannin::Tensor] +[batch, T, width]+
  # @param lengths [Tannin::Tensor] int32 +[batch]+, the tokens of each row that are not padding
  # @return [Tannin::Tensor] +[batch, width]+, each row of length 1
  def call(hidden, lengths)
    vectors = @mode == :first ? hidden[true, 0] : sum(hidden, lengths)
    vectors / (vectors * vectors).sum(dim: -1, keepdim: true).sqrt
  end

  private

  # A sum does as well as a mean, since only the direction is kept.
  def sum(hidden, lengths)
    real = Tannin.arange(hidden.shape[1], dtype: :int32).reshape(-1, 1) < lengths.reshape(-1, 1, 1)
    Tannin.where(real, hidden, 0).sum(dim: 1)
  end

  def folder(modules)
    kinds = modules.map { (_1.is_a?(Hash) ? _1["type"] : _1).to_s[/\w*\z/] }
    return modules[1]["path"] if STAGES.include?(kinds)

    @checkpoint.refuse("has the modules #{kinds.join(", ")}, which these examples do not cover")
  end

  def mode(folder)
    name = "#{folder}/config.json"
    settings = @checkpoint.optional(name) || @checkpoint.refuse("has no #{name}")
    flags = settings.keys.grep(/\Apooling_mode_/).select { settings[_1] }
    asked = Array(settings["pooling_mode"] || flags)
    return MODES[asked.first] if asked.one? && MODES.key?(asked.first)

    @checkpoint.refuse("pools by #{asked}; these examples cover only the mean and the CLS token")
  end
end
