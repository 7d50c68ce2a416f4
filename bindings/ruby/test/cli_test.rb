# frozen_string_literal: true

require "pty"
require_relative "server_helper"

# The `tannin` command, and `tannin chat`.
class CliTest < ServerTestCase
  # Makes the second reply stand still after its first text, so that there is time for Ctrl-C.
  # Tests that a shell runs in the background would pass on its deafness to that.
  STALL = <<~RUBY
    require "tannin"
    trap("INT", "DEFAULT")
    Tannin::LLM.prepend(Module.new do
      def chat(messages, **options)
        puts "[\#{messages.size} messages]"
        super(messages, **options) do |text|
          yield text
          puts "[stalled]" or sleep if messages.size == 3
        end
      end
    end)
  RUBY

  def tannin(*arguments, input: "", env: {})
    *texts, status = Open3.capture3(env, *COMMAND, *arguments, stdin_data: input)
    [*texts.map { _1.force_encoding("UTF-8") }, status.exitstatus]
  end

  def piped(input, *options, **more) = tannin("chat", LLAMA, *options, input:, **more)

  def shown(text) = text.delete("\r").tr("\0-\b\v-\x1F\x7F-\u009F", "\uFFFD")

  def test_help_and_version
    { [] => "tannin serve SOURCE", %w[chat] => "--temperature", %w[serve] => "TANNIN_API_KEY" }
      .each do |command, phrase|
        output, errors, status = tannin(*command, "--help")
        assert_equal [true, "", 0], [output.include?(phrase), errors, status]
      end
    assert_equal "tannin #{Tannin::VERSION}\n", tannin("--version").first
  end

  def test_an_error_is_one_line
    { [] => [2, "chat or serve"], %w[chat] => [2, "one source"], ["\e[2J"] => [2, "\uFFFD[2J"],
      %w[chat --tempurature 1] => [2, "tannin chat --help"], %w[chat --seed x] => [2, "--seed"],
      ["chat", BERT] => [1, "bert"], ["chat", LLAMA.sub(/llama\z/, "gpt2")] => [1, "template"],
      ["chat", LLAMA, "--top-p", "2"] => [1, "top_p"] }.each do |arguments, (code, phrase)|
      output, errors, status = tannin(*arguments, input: "Hi\n")
      assert_equal ["", 1, code], [output, errors.lines.size, status], errors
      assert_includes errors, phrase
    end
  end

  def test_each_piped_line_is_a_turn_of_one_conversation
    turns = [*ASK[:messages], { role: "assistant", content: FACTS["answer"] },
             { role: "user", content: "Déjà?" }]
    replies = [FACTS["answer"], llm.chat(turns, max_tokens: 32).text]
    input = "\uFEFF#{FACTS["text"]}\r\n\r\nDéjà?"
    output, errors, status = piped(input, "--max-tokens", "32", env: { "LC_ALL" => "C" })
    assert_equal [shown("#{replies.join("\n")}\n"), 0], [output, status]
    assert_includes errors, "cut at 32 tokens"
  end

  def test_the_models_text_cannot_command_the_terminal
    turns = [{ role: "system", content: "Shout." }, { role: "user", content: "Hi" }]
    wild = ->(seed) { llm.chat(turns, temperature: 100, top_k: 0, seed:).text }
    seed = (1..100).find { wild.call(_1).include?("\e") }
    text = wild.call(seed)
    output, = piped("Hi", *%W[--system Shout. --temperature 100 --top-k 0 --seed #{seed}])
    assert_equal shown("#{text}\n"), output
  end

  def test_old_turns_make_room_and_a_line_that_cannot_fit_is_refused
    lines = Array.new(12) { "#{_1} is a number\n" }
    output, errors, status = piped(lines.join, "--context", "120", "--max-tokens", "8")
    assert_equal [0, true], [status, output.lines.size >= lines.size]
    assert_includes errors, "forgotten"
    assert_equal 0, piped(lines.join, "--context", "60").last
    _, errors, status = piped("1" * 200, "--context", "120")
    assert_equal [1, true], [status, errors.include?("120")]
  end

  def test_at_a_terminal_ctrl_c_stops_a_reply_and_ctrl_d_leaves
    %w[dumb xterm].each do |term|
      at_a_terminal(term) do
        type "Hi\n", "[1 messages]"
        type "#{"1" * 300}\n", "shorten it"
        type "More\n", "[stalled]", prompt: false
        type "\C-c", ""
        type "half a li\C-c", ""
        type "Again\n", "[5 messages]"
      end
    end
  end

  private

  def at_a_terminal(term)
    Dir.mktmpdir do |folder|
      File.write("#{folder}/stall.rb", STALL)
      env = { "TERM" => term, "LC_ALL" => "C.UTF-8", "INPUTRC" => File::NULL }
      command = COMMAND.dup.insert(-2, "-r#{folder}/stall")
      @screen, @keys, pid = PTY.spawn(env, *command, "chat", LLAMA,
                                      *%w[--context 300 --max-tokens 4])
      process = Process.detach(pid)
      Timeout.timeout(60) do
        type "", "Ctrl-D leaves"
        yield
        # A key that comes while the line editor changes the terminal's mode is lost.
        @keys.write("\C-d") until process.join(0.5)
        assert_predicate process.value, :success?
      end
    ensure
      Process.kill(:KILL, pid) if process&.alive?
      [@screen, @keys].each { _1&.close }
    end
  end

  # Reads up to the phrase and the prompt after it. A line editor asks where the cursor is.
  def type(keys, phrase, prompt: true)
    @keys.write(keys)
    seen = "".b
    wanted = /#{Regexp.escape(phrase)}#{".*> " if prompt}/m
    while !seen.match?(wanted) || @screen.wait_readable(0.1)
      seen << (piece = @screen.readpartial(4096))
      piece.scan("\e[6n") { @keys.write("\e[1;1R") }
    end
  end
end
