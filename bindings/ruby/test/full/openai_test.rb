# frozen_string_literal: true

require_relative "../server_helper"

# `tannin serve` with real models, driven by OpenAI's own client and held to transformers.
class OpenAITest < ServerTestCase
  MODELS = %w[HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2].freeze

  def setup = fetch_or_skip(MODELS)

  # The page's command, without its first two words.
  def documented(name) = code_blocks("docs/server.md", "sh").join[/^tannin #{name} (.+)/, 1].split

  def test_the_client_needs_only_the_base_url
    python = peer("venv/bin/python")
    log = serving(*documented("serve"), "--api-key", "oak") do |url|
      output, status = Open3.capture2e(python, "#{__dir__}/openai_client.py", url, "oak", *MODELS)
      assert_predicate status, :success?, output
      assert_equal 6, output.scan(/^check_/).size
    end
    assert_equal 1, log.lines.size, log
  end

  def test_the_examples_of_the_page_give_what_they_say
    routes = "def mount(app, at:) = app\nENV['TANNIN_API_KEY'] = 'oak'\n"
    assert_ruby("-e", routes + checked_examples("docs/server.md"))
  end

  def test_a_chat_remembers_its_turns
    lines = "My name is Quercus.\nWhat is my name?\n"
    output, = Open3.capture3(*COMMAND, "chat", *documented("chat"), "--max-tokens", "30",
                             stdin_data: lines)
    assert_includes output.lines.last, "Quercus"
  end
end
