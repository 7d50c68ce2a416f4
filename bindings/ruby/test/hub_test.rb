# frozen_string_literal: true

require "pathname"
require_relative "hub_helper"

# Which files Tannin::Hub fetches, and how it uses the cache.
class HubTest < HubTestCase
  INDEX = "model.safetensors.index.json"

  def index(*names) = JSON.generate(weight_map: names.each_with_index.to_h { |n, i| ["w#{i}", n] })

  def modules(*paths) = JSON.generate(paths.map { { path: _1 } })

  # As Python leaves it after a job that needed only some files.
  def cache_partly(*names)
    folder = resolve
    FileUtils.rm_rf([cached(".no_exist"), *names.map { "#{folder}/#{_1}" }])
  end

  def test_a_local_path_is_given_back
    File.write(file = "#{@folder}/m.gguf", "")
    assert_equal [@folder, file], [resolve(@folder), resolve(Pathname(file))]
    FileUtils.mkdir_p("#{@folder}/me/tiny")
    Dir.chdir(@folder) { assert_equal "me/tiny", resolve }
    assert_empty @hub.requests
  end

  def test_a_missing_path_is_not_asked_of_the_hub
    ["#{@folder}/none", "./none", "../none", "~/none", "a/b/c", "none/", "m.gguf", "a/m.gguf", "",
     "a/model.safetensors", "my model", "me--tiny", "me/tiny/../../m.gguf", "caf\xE9", "a\\b",
     Pathname("me/tiny")].each do |source|
      assert_refused(Tannin::FileError, "no folder or file") { resolve(source) }
    end
    [nil, 3, "a\0b"].each { |bad| assert_refused(Tannin::InvalidArgumentError) { resolve(bad) } }
    assert_empty @hub.requests
  end

  def test_only_what_loading_needs_is_fetched
    wanted = %w[generation_config.json tokenizer.json tokenizer_config.json special_tokens_map.json
                added_tokens.json vocab.json merges.txt chat_template.jinja 1_Pooling/config.json
                sentence_roberta_config.json config_sentence_transformers.json 2_Dense/config.json
                2_Dense/model.safetensors].to_h { [_1, _1] }
    wanted.update(MODEL, "modules.json" => modules("", "1_Pooling", "2_Dense", "3_Normalize"))
    others = %W[pytorch_model.bin 2_Dense/pytorch_model.bin onnx/model.onnx modeling.py #{INDEX}]
    @hub.push(wanted.merge(others.to_h { [_1, _1] }))
    assert_files wanted.except(WEIGHTS), resolve(weights: false)
    assert_silent { assert_files wanted, resolve }
    assert_equal wanted.size, @hub.downloads.size
  end

  def test_the_cache_has_pythons_layout
    assert_equal cached("snapshots/#{@commit}"), resolve
    sha256 = Digest::SHA256.hexdigest(MODEL[WEIGHTS])
    assert_equal "../../blobs/#{sha256}", File.readlink("#{resolve}/#{WEIGHTS}")
    assert_equal @commit, File.read(cached("refs/main"))
    assert_path_exists cached(".no_exist/#{@commit}/tokenizer.json")
    assert_path_exists "#{@cache}/.locks/models--me--tiny/#{sha256}.lock"
  end

  def test_a_legacy_name_and_a_tokenizer_with_no_model
    assert_files MODEL, resolve("tiny")
    @hub.push("tokenizer.json" => "{}")
    assert_refused(Tannin::FileError, "no config.json", "me/tiny/FILE.gguf") { resolve }
    assert_files({ "tokenizer.json" => "{}" }, resolve(weights: false))
  end

  def test_shards_are_fetched_and_load
    files = %w[0 1].to_h do |name|
      path = "#{@folder}/#{name}.safetensors"
      Tannin.save(path, { "w#{name}" => Tannin.ones(2) })
      [File.basename(path), File.binread(path)]
    end
    @hub.push(MODEL.except(WEIGHTS).merge(files, INDEX => index(*files.keys)))
    assert_equal({ "w0" => [1, 1], "w1" => [1, 1] },
                 Tannin.load("#{resolve}/#{INDEX}").transform_values(&:to_a))
  end

  def test_missing_weights_are_named
    @hub.push(MODEL.except(WEIGHTS).merge("pytorch_model.bin" => "pickle"))
    assert_refused(Tannin::FileError, "no safetensors", "pickle") { resolve }
    @hub.push(MODEL.except(WEIGHTS).merge(INDEX => "\uFEFF#{index("a.safetensors")}"))
    assert_refused(Tannin::FileError, "no a.safetensors") { resolve }
    assert_empty @hub.downloads(".bin")
  end

  def test_a_gguf_brings_its_other_parts
    parts = (1..3).to_h { ["q/m é#?%-0000#{_1}-of-00003.gguf", "part #{_1}"] }
    commit = @hub.push(parts.merge("m.gguf" => "whole", "x-00001-of-00002.gguf" => "half"))
    assert_equal cached("snapshots/#{commit}/#{parts.keys[0]}"), resolve("me/tiny/#{parts.keys[1]}")
    assert_equal "whole", File.read(resolve("me/tiny/m.gguf"))
    assert_refused(Tannin::FileError, "no x-00002-of") { resolve("me/tiny/x-00001-of-00002.gguf") }
    assert_refused(Tannin::FileError, "no y.gguf") { resolve("me/tiny/y.gguf") }
    assert_files parts.merge("m.gguf" => "whole"), cached("snapshots/#{commit}")
  end

  def test_a_cached_model_makes_no_request_writes_nothing_and_loads_no_library
    @hub.push(MODEL.merge("modules.json" => modules("", "1_Pooling")))
    folder = resolve
    @hub.fault = ->(*) { Response.empty(401) }
    times = -> { Dir.glob("#{@cache}/**/*", File::FNM_DOTMATCH).map { File.lstat(_1).mtime } }
    before = times.call
    script = 'print Tannin::Hub.resolve("me/tiny"), defined?(Net::HTTP), defined?(OpenSSL)'
    assert_equal(folder, assert_no_request { assert_ruby("-w", "-rtannin", "-e", script) })
    assert_equal before, times.call
  end

  def test_a_branch_moves_only_on_refresh
    old = resolve
    newer = MODEL.merge("vocab.txt" => "c\n", "merges.txt" => "")
    @hub.push(newer)
    assert_equal old, resolve
    assert_files newer, resolve(refresh: true)
    assert_files(newer, assert_no_request { resolve })
    assert_equal(old, assert_no_request { resolve(revision: @commit) })
    assert_equal 1, @hub.downloads(WEIGHTS).size
  end

  def test_a_refresh_that_fails_keeps_the_old_commit
    resolve
    @hub.push(MODEL.merge(WEIGHTS => "new"))
    spoil(times: 99) { Response.empty(503) }
    assert_refused(Tannin::FileError, "503") { resolve(refresh: true) }
    assert_files MODEL, resolve
  end

  def test_a_revision_is_a_branch_a_tag_or_a_commit
    other = MODEL.merge(WEIGHTS => "other")
    commit = @hub.push(other, "refs/pr/1")
    assert_files other, resolve(revision: "refs/pr/1")
    assert_equal commit, File.read(cached("refs/refs/pr/1"))
    assert_files MODEL, resolve(revision: @commit)
    assert_equal ["refs"], Dir.children(cached("refs"))
    assert_refused(Tannin::FileError, "no revision v9") { resolve(revision: "v9") }
  end

  def test_main_moves_between_two_files
    spoil("config.json") { |response| response.tap { @hub.push(MODEL.transform_values { "new" }) } }
    assert_files MODEL, resolve
  end

  def test_a_partly_cached_commit_is_completed_though_main_has_moved
    cache_partly("vocab.txt")
    @hub.push(MODEL.transform_values { "new" })
    assert_files MODEL, resolve
    assert_no_request { resolve }
    assert_equal 1, @hub.downloads(WEIGHTS).size
  end

  def test_a_partly_cached_commit_that_the_hub_has_lost_gives_way_to_the_branch
    cache_partly("vocab.txt")
    @hub.forget(@commit)
    @hub.push(newer = MODEL.merge("vocab.txt" => "c\n"))
    @hub.fault = ->(_, response) { response.status == 404 ? Response.empty(404) : response }
    assert_files newer, resolve
    refute_path_exists cached(".no_exist/#{@commit}")
  end

  def test_a_loadable_snapshot_is_used_when_the_hub_fails
    cache_partly
    [401, 403, 503].each do |status|
      @hub.fault = ->(*) { Response.empty(status) }
      assert_output("", /modules.json.*#{status}/) { assert_files MODEL, resolve }
    end
    assert_equal [0.25], @waits
    ENV["HF_HUB_OFFLINE"] = "1"
    assert_silent { assert_files(MODEL, assert_no_request { resolve }) }
  end

  def test_a_read_only_cache_is_used_as_it_is
    cache_partly
    FileUtils.chmod_R("a+rX,a-w", @folder)
    script = <<~RUBY
      Process::Sys.setuid(65_534) if Process.uid.zero?
      print Tannin::Hub.resolve("me/tiny")
    RUBY
    output = assert_no_request { assert_ruby("-rtannin/hub", "-e", script) }
    assert_equal cached("snapshots/#{@commit}"), output
  ensure
    FileUtils.chmod_R("u+w", @folder)
  end

  def test_pythons_list_of_a_commit_says_what_is_absent
    cache_partly
    FileUtils.mkdir(cached("trees"))
    tree = { format_version: 1, files: MODEL.transform_values { { size: _1.bytesize } } }
    File.write(cached("trees/#{@commit}.json"), JSON.generate(tree))
    assert_files(MODEL, assert_no_request { resolve })
  end

  def test_a_damaged_cache_is_mended
    File.delete(File.realpath("#{resolve}/vocab.txt"))
    assert_files MODEL, resolve
    File.truncate("#{resolve}/#{WEIGHTS}", 5)
    File.delete("#{resolve}/#{WEIGHTS}")
    ["", "../../.."].each do |ref|
      File.write(cached("refs/main"), ref)
      assert_files MODEL, resolve
    end
  end

  def test_offline_makes_no_request
    resolve(weights: false)
    %w[1 true YES].each do |value|
      ENV["HF_HUB_OFFLINE"] = value
      assert_no_request do
        assert_files MODEL.except(WEIGHTS), resolve(weights: false)
        assert_refused(Tannin::FileError, "HF_HUB_OFFLINE", @cache) { resolve }
        assert_refused(Tannin::FileError, "refreshed") { resolve(weights: false, refresh: true) }
      end
    end
    ENV["HF_HUB_OFFLINE"] = "0"
    assert_files MODEL, resolve
  end

  def test_the_variables_that_place_the_cache
    ENV.update("HF_HOME" => "", "XDG_CACHE_HOME" => "", "HOME" => @folder)
    [["HOME", @folder, ".cache/huggingface/hub"], ["XDG_CACHE_HOME", "~/x", "x/huggingface/hub"],
     ["HF_HOME", "$HOME/é", "é/hub"], ["HF_HUB_CACHE", "#{@folder}/c", "c"]].each do |key, to, root|
      ENV[key] = to
      assert_equal "#{@folder}/#{root}/models--me--tiny/snapshots/#{@commit}", resolve
    end
    File.write(ENV["HF_HUB_CACHE"] = "#{@folder}/file", "")
    assert_refused(Tannin::FileError, "HF_HUB_CACHE") { resolve }
  end

  def test_no_name_leaves_the_cache
    ["../../../../../x", "#{@folder}/x", "a/../../x", "..\\x", "a\0"].each do |name|
      assert_refused(Tannin::InvalidArgumentError, "revision:") { resolve(revision: name) }
      @hub.push(MODEL.merge("modules.json" => modules(name)))
      assert_refused(Tannin::FormatError, "modules.json") { resolve }
      @hub.push(MODEL.except(WEIGHTS).merge(INDEX => index("#{name}.safetensors")))
      assert_refused(Tannin::FormatError, INDEX) { resolve }
    end
    [index("pytorch_model.bin"), index(3), index, "[]", "{"].each do |text|
      @hub.push(MODEL.except(WEIGHTS).merge(INDEX => text))
      assert_refused(Tannin::FormatError, INDEX) { resolve }
    end
    %w[X-Repo-Commit X-Linked-Etag].each do |header|
      @hub.fault = ->(_, response) { response.with("", header => "../../../../x") }
      assert_refused(Tannin::FileError, "no valid") { resolve }
    end
    assert_empty files_in(@folder).grep_v(%r{\Ahome/hub/models--me--tiny/blobs/\h+\z})
  end

  def test_a_terminal_gets_a_bar
    screen = lambda do |**options|
      capture_io do
        $stderr.define_singleton_method(:tty?) { true }
        resolve(**options)
      end.last
    end
    assert_match(/\rFetching model.safetensors \[={20}\] 100% of 100 kB\n\z/, screen.call)
    @hub.push(MODEL.merge(WEIGHTS => "new"))
    ENV["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    assert_empty screen.call(refresh: true)
  end
end
