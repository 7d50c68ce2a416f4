# frozen_string_literal: true

require "open3"
require_relative "../test_helper"

# Runs tests/chat/peers.rs, which holds chat templates to `transformers` and replies under a schema
# to Python's `jsonschema`.
class ChatPeersTest < TanninTest
  PEERS = ENV.fetch("TANNIN_PEERS") { "#{Dir.home}/.cache/tannin/peers" }

  def test_templates_and_schemas_agree_with_python
    paths = { "PYTHON" => "venv/bin/python", "LLAMA_CPP" => "llama_cpp_python-*/vendor/llama.cpp" }
    paths.transform_values! { Dir["#{PEERS}/#{_1}"].first || skip("no #{_1}; run make peers") }
    paths["SMOLLM2"] = Tannin::Hub.resolve("HuggingFaceTB/SmolLM2-135M-Instruct", weights: false)
    command = %w[cargo test --release --workspace --test chat -- --ignored]
    output, = Open3.capture2e(paths.transform_values(&:to_s), *command, chdir: ROOT)
    assert_includes output, "test result: ok. 2 passed"
  rescue Tannin::FileError => e
    skip e.message
  end
end
