# frozen_string_literal: true

require_relative "server_helper"

# The server under a real Puma on loopback, and `tannin serve`.
class ServeTest < ServerTestCase
  def post(url, body, headers = {})
    url = URI(url)
    Net::HTTP.start(url.host, url.port, nil) do |http|
      got = http.post(url.path, JSON.generate(body),
                      { "content-type" => "application/json", **headers })
      Answer.new(got.code.to_i, got.each_header.to_h, got.body.force_encoding("UTF-8"))
    end
  end

  # Yields a socket to this process's own Puma, so that the test can see the model.
  def connected(&)
    need_puma
    %w[puma puma/configuration puma/server].each { require _1 }
    puma = Puma::Server.new(app)
    puma.add_tcp_listener("127.0.0.1", 0)
    puma.run
    Timeout.timeout(60) { TCPSocket.open("127.0.0.1", puma.connected_ports.first, &) }
  ensure
    puma&.stop
  end

  def raw(body, path = "chat/completions")
    text = JSON.generate(body)
    "POST /v1/#{path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n" \
      "Content-Length: #{text.bytesize}\r\n\r\n#{text}"
  end

  def refusal(*arguments, env: {})
    output, status = Open3.capture2e(NO_KEY.merge(env), *COMMAND, "serve", *arguments)
    assert_equal [false, 1], [status.success?, output.lines.size], output
    output
  end

  def test_the_command_serves_many_clients_at_once_and_logs_nothing_of_theirs
    output = serving(LLAMA, BERT, "--max-body-bytes", "5000") do |url|
      ask = lambda { |fields, *headers|
        post("#{url}/chat/completions", ASK.merge(model: LLAMA, **fields), *headers)
      }
      streams = Array.new(20) { Thread.new { ask.call({ stream: true }).streamed } }
      assert_equal FACTS["answer"], ask.call({}).choice.dig("message", "content")
      assert_equal [FACTS["answer"]], streams.map(&:value).uniq
      assert_equal 200, post("#{url}/embeddings", { model: BERT, input: "Oak" }).status
      assert_failure 400, "top_p", ask.call({ top_p: 2, stream: true })
      assert_failure 403, "key", ask.call({}, { "host" => "a.example" })
      assert_equal 413, ask.call({ user: "x" * 5000 }).status
    end
    assert_equal 1, output.lines.grep_v(/Payload Too Large/).size, output
  end

  def test_the_key_may_come_from_the_environment
    serving(BERT, env: { "TANNIN_API_KEY" => "oak" }) do |url|
      ask = lambda { |key|
        post("#{url}/embeddings", { model: BERT, input: "" }, "authorization" => key)
      }
      assert_equal [401, 200], ["Bearer elm", "Bearer oak"].map(&ask).map(&:status)
    end
  end

  def test_a_client_that_hangs_up_stops_its_work
    stall(llm)
    bodies = { "chat/completions" => ASK, "responses" => INPUT }
    bodies.to_a.product([false, true]) do |(path, body), stream|
      connected do |socket|
        socket.write(raw(body.merge(stream:), path))
        socket.gets(%("#{FACTS["answer"][0]}")) if stream
        wait_until { llm.stats[:running] == 1 }
        socket.close
        wait_until { llm.stats[:running].zero? }
      end
    end
    assert_operator llm.stats[:steps], :<, 20
  end

  def test_a_hang_up_stops_embeddings_too
    states = Queue.new
    embed.define_singleton_method(:call) do |_|
      states << :begun
      sleep
    ensure
      states << :ended
    end
    connected do |socket|
      socket.write(raw({ model: "embed", input: "Oak" }, "embeddings"))
      assert_equal :begun, states.pop
      socket.close
      assert_equal :ended, states.pop
    end
  end

  def test_a_connection_serves_one_request_after_another
    connected do |socket|
      3.times do
        socket.write(raw(ASK.merge(stream: true)))
        assert_match(%r{\AHTTP/1.1 200.*\[DONE\]}m, socket.gets("\r\n0\r\n\r\n").b)
      end
    end
  end

  def test_what_cannot_work_is_refused_in_one_line
    need_puma
    assert_includes refusal(BERT, "--host", "0.0.0.0"), "TANNIN_API_KEY"
    assert_includes refusal(BERT, "--port", "65536"), "65535"
    assert_includes refusal(BERT, "--port", "0", env: { "TANNIN_API_KEY" => "" }), "API key"
    assert_includes refusal(__dir__, "--port", "0"), "config.json"
    assert_includes refusal, "give a source"
    TCPServer.open("127.0.0.1", 0) do |taken|
      assert_includes refusal(BERT, "--port", taken.addr[1].to_s), "--port"
    end
  end

  def test_it_says_how_to_install_puma
    Dir.mktmpdir do |folder|
      File.write("#{folder}/puma.rb", "raise LoadError")
      assert_includes refusal(BERT, "--port", "0", env: { "RUBYLIB" => folder }), "gem install puma"
    end
  end
end
