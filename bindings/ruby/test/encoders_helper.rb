# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Holds encoders to what tests/fixtures/encoders_transformers.py recorded of Python's libraries.
module EncoderAssertions
  ENCODERS = File.join(__dir__, "fixtures/encoders")
  SHARED, listed = %w[shared expected].map do |name|
    File.readlines("#{ENCODERS}/#{name}.jsonl", encoding: "UTF-8").map { JSON.parse(_1) }
  end
  CASES = listed.to_h { [_1["name"], _1] }.freeze
  FAMILIES = %w[bert distilbert roberta xlm-roberta mpnet modernbert].freeze

  # Writes the files of a tiny model, as Python saved them.
  def self.write(name, folder)
    tensors = Tannin.load("#{ENCODERS}/shared.safetensors")
    CASES.fetch(name)["files"].each do |file, line|
      FileUtils.mkdir_p(File.dirname(path = "#{folder}/#{file}"))
      next File.binwrite(path, SHARED[line]) if SHARED[line].is_a?(String)

      Tannin.save(path, SHARED[line].transform_values { tensors[_1].to(:float32) })
    end
  end

  # A folder that is removed after the test.
  def scratch = Dir.mktmpdir.tap { (@scratches ||= []) << _1 }

  def teardown = FileUtils.rm_rf(@scratches.to_a)

  # A folder with a tiny model. Each change is some more settings for a JSON file.
  def folder_of(name, changes = {})
    scratch.tap do |folder|
      EncoderAssertions.write(name, folder)
      changes.each do |file, settings|
        own = JSON.parse(File.read("#{folder}/#{file}", encoding: "UTF-8"))
        File.write("#{folder}/#{file}", JSON.generate(own.merge(settings)))
      end
    end
  end

  # A folder with a tiny model whose tensors are those that the block makes of its own.
  def folder_with_tensors(name)
    folder_of(name).tap do |folder|
      path = "#{folder}/model.safetensors"
      Tannin.save(path, yield(Tannin.load(path)))
    end
  end

  def pipeline_of(name, **more) = Tannin.pipeline(CASES[name]["task"], folder_of(name), **more)

  # The arguments, keywords and result of each recorded call.
  def calls_of(name) = CASES[name]["calls"].map { |line, result| [*SHARED[line], result] }

  def assert_calls(pipeline, calls, tolerance = 2e-5)
    calls.each do |arguments, keywords, expected|
      found = pipeline.call(*arguments, **keywords.transform_keys(&:to_sym))
      assert_alike expected, found, tolerance, "#{pipeline.inspect} with #{keywords.keys}: result"
    end
  end

  # Floats are close, and everything else is the same.
  def assert_alike(expected, found, tolerance, place = "result")
    case expected
    when Float then assert_in_delta expected, found, tolerance, place
    when Hash
      assert_equal expected.keys.map(&:to_sym).sort, found.keys.sort, place
      expected.each { |key, own| assert_alike own, found[key.to_sym], tolerance, "#{place}.#{key}" }
    when Array
      assert_equal expected.size, found.size, "the size of #{place}"
      expected.each_index { assert_alike expected[_1], found[_1], tolerance, "#{place}[#{_1}]" }
    else assert_equal expected, found, place
    end
  end

  def cosines(first, second)
    (Tannin.tensor(first).normalize * Tannin.tensor(second).normalize).sum(dim: 1).to_a
  end

  # Gives an example's standard output, its standard error, and whether it succeeded.
  def run_example(name, *arguments, env: {})
    script = "#{TanninTest::ROOT}/examples/ruby/#{name}.rb"
    *texts, status = Open3.capture3(env, RbConfig.ruby, "-w", "-I#{__dir__}/../lib", script,
                                    *arguments)
    [*texts.map { _1.force_encoding("UTF-8") }, status.success?]
  end
end
