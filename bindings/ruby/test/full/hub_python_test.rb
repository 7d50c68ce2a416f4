# frozen_string_literal: true

require_relative "../hub_helper"

# Tannin and Python's huggingface_hub share one cache.
class HubPythonTest < HubTestCase
  MINILM = "sentence-transformers/all-MiniLM-L6-v2"

  def python(script, env = {})
    program = peer("venv/bin/python")
    output, errors, status = Open3.capture3(env, program, "-c", <<~PYTHON)
      from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
      from huggingface_hub import try_to_load_from_cache, _CACHED_NO_EXIST
      #{script}
    PYTHON
    assert_predicate status, :success?, errors
    output.chomp
  end

  def use_the_real_hub
    ENV.replace(@environment.merge("HF_HUB_CACHE" => "#{@folder}/probe"))
    Thread.current[:hub_waits] = nil
    resolve(MINILM, weights: false)
    ENV["HF_HUB_CACHE"] = @cache
  rescue Tannin::FileError => e
    skip e.message
  end

  def blobs = Dir["#{@cache}/*/blobs/*"].to_h { [_1, [File.stat(_1).ino, File.mtime(_1)]] }

  def test_what_python_fetched_is_not_fetched_again
    python("for name in 'config.json', '#{WEIGHTS}': hf_hub_download('me/tiny', name)")
    assert_files MODEL, resolve
    assert_equal MODEL.size, @hub.downloads.size
  end

  def test_python_finds_what_tannin_fetched
    folder = resolve
    assert_equal "#{folder}/#{WEIGHTS}", python(<<~PYTHON)
      assert try_to_load_from_cache("me/tiny", "tokenizer.json") is _CACHED_NO_EXIST
      cache = scan_cache_dir()
      assert not cache.warnings and cache.size_on_disk == #{MODEL.values.sum(&:bytesize)}, cache
      print(hf_hub_download("me/tiny", "#{WEIGHTS}"))
    PYTHON
    assert_equal MODEL.size, @hub.downloads.size
  end

  def test_python_waits_for_a_download_that_tannin_has_begun
    peer("venv/bin/python")
    asked = -> { @hub.requests.count { _1.verb == "HEAD" && _1.target.end_with?(WEIGHTS) } }
    other = nil
    spoil do |response|
      other = Thread.new { python("print(hf_hub_download('me/tiny', '#{WEIGHTS}'))") }
      sleep 0.05 until asked.call == 2 || !other.alive?
      other.join(1)
      response
    end
    ENV["HF_HUB_DOWNLOAD_TIMEOUT"] = "120"
    assert_equal "#{resolve}/#{WEIGHTS}", other.value
    assert_equal [nil], ranges
  end

  def test_a_real_snapshot_of_pythons_needs_no_request
    use_the_real_hub
    folder = python("print(snapshot_download('#{MINILM}', allow_patterns=" \
                    "['*.json', '*.txt', '#{WEIGHTS}']))")
    before = blobs
    ENV["HF_ENDPOINT"] = @hub.front.url
    assert_equal(folder, assert_no_request { resolve(MINILM) })
    assert_equal before, blobs
  end

  def test_transformers_loads_a_real_model_of_tannins_offline
    use_the_real_hub
    resolve(MINILM)
    assert_equal "(1, 3, 384)", python(<<~PYTHON, "HF_HUB_OFFLINE" => "1")
      from transformers import AutoModel, AutoTokenizer
      ids = AutoTokenizer.from_pretrained("#{MINILM}")("hello", return_tensors="pt")
      print(tuple(AutoModel.from_pretrained("#{MINILM}")(**ids).last_hidden_state.shape))
    PYTHON
  end
end
