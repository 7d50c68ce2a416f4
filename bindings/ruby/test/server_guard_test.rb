# frozen_string_literal: true

require_relative "server_helper"

# Whom the server answers, and which bodies it reads. No socket is opened.
class ServerGuardTest < ServerTestCase
  BODY = JSON.generate(model: "embed", input: "Oak")

  def post(body = BODY, more = {}) = request("/v1/embeddings", body, more)

  def test_without_a_key_only_this_machine_is_answered
    %w[localhost LocalHost:80 127.0.0.1:8080 [::1]:8080].each do |host|
      assert_equal 200, post(BODY, "HTTP_HOST" => host).status, host
    end
    %w[::1 ::ffff:127.0.0.1].each { assert_equal 200, post(BODY, "REMOTE_ADDR" => _1).status }
    ["a.example", "localhost.example", "127.0.0.1.example:80", "", "\xFF", nil].each do |host|
      assert_failure 403, "key", request("/v1/models", nil, "HTTP_HOST" => host)
    end
    assert_failure 403, "key", post(BODY, "REMOTE_ADDR" => "192.0.2.1")
    assert_failure 403, "key", post(BODY, "HTTP_X_FORWARDED_FOR" => "127.0.0.1, 192.0.2.1")
  end

  def test_without_a_key_a_body_must_say_that_it_is_json
    assert_equal 200, post(BODY, "CONTENT_TYPE" => "Application/JSON; charset=utf-8").status
    ["text/plain", "text/plain; application/json", "application/jsonp", nil].each do |type|
      assert_failure 415, "application/json", post(BODY, "CONTENT_TYPE" => type)
    end
  end

  def test_with_a_key_only_the_key_counts
    @app = Tannin::Server.new({ embed: }, api_key: "oak-gall")
    afar = { "HTTP_HOST" => "a.example", "REMOTE_ADDR" => "192.0.2.1", "CONTENT_TYPE" => nil }
    assert_equal 200, post(BODY, afar.merge("HTTP_AUTHORIZATION" => "bearer oak-gall")).status
    [nil, "Bearer ", "Bearer oak", "Bearer oak-galls", "oak-gall", "Bearer \xFF"].each do |given|
      answer = request("/v1/models", nil, "HTTP_AUTHORIZATION" => given)
      assert_failure 401, "Bearer", answer, code: "invalid_api_key"
    end
    refute_includes app.inspect, "oak-gall"
  end

  def test_a_key_that_no_client_could_send_is_refused
    ["", "oak\n", false, 5].each do |api_key|
      assert_refused(Tannin::InvalidArgumentError, "API key") do
        Tannin::Server.new(embed, api_key:)
      end
    end
  end

  def test_a_body_over_the_limit_is_not_read
    @app = Tannin::Server.new({ embed: }, max_body_bytes: BODY.size)
    assert_equal 200, post.status
    { "5000" => 0, nil => BODY.size + 1 }.each do |declared, read|
      input = StringIO.new(BODY.ljust(5000))
      answer = post(BODY, "CONTENT_LENGTH" => declared, "rack.input" => input)
      assert_failure 413, "#{BODY.size} bytes", answer
      assert_equal read, input.pos
    end
  end

  def test_a_malformed_body_is_refused_and_not_logged
    { "" => "JSON", '{"input": "secret' => "JSON", "[]" => "object", "[" * 5000 => "nested",
      BODY.sub("Oak", "\xFF") => "UTF-8",
      '{"\udc00": 1}' => "not supported" }.each do |body, phrase|
      assert_failure 400, phrase, post(body)
    end
    assert_failure 400, "JSON", post(BODY, "rack.input" => nil)
    assert_equal post.text, post("\uFEFF#{BODY}\r\n").text
    assert_empty log.string
  end
end
