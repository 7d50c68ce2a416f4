# frozen_string_literal: true

require_relative "hub_helper"

# Tokens, redirects, TLS and proxies. Every server here is a mock on loopback.
class HubAccessTest < HubTestCase
  TOKEN = "hf_secret"

  def teardown
    @proxy&.stop
    super
  end

  def tokens(server) = server.requests.slice!(0..).map { _1.headers["authorization"] }.uniq

  def assert_secret_kept(error_class, phrase, &)
    error = assert_raises(error_class, &)
    assert_includes error.message, phrase
    refute_includes error.full_message(highlight: false).gsub(/`.*'/, ""), "secret"
  end

  # OpenSSL reads SSL_CERT_FILE once, so each fetch over TLS is a process of its own.
  def fetch_over_tls(env = {})
    script = 'print((Tannin::Hub.resolve("me/tiny") rescue $!.inspect))'
    assert_ruby("-rtannin/hub", "-e", script, env: { "SSL_CERT_FILE" => "#{@folder}/ca", **env })
  end

  def serve_over_tls
    key = OpenSSL::PKey::EC.generate("prime256v1")
    certificate = OpenSSL::X509::Certificate.new
    certificate.subject = certificate.issuer = OpenSSL::X509::Name.parse("/CN=127.0.0.1")
    certificate.not_before = Time.now - 60
    certificate.not_after = Time.now + 3600
    certificate.public_key = key
    File.write("#{@folder}/ca", certificate.sign(key, "SHA256").to_pem)
    @hub.stop
    tls = OpenSSL::SSL::SSLContext.new.tap { _1.add_certificate(certificate, key) }
    @hub = MockHub.new(tls:)
    @hub.push(MODEL)
    ENV["HF_ENDPOINT"] = @hub.front.url
  end

  def tunnel(request)
    TCPSocket.open("127.0.0.1", request.target[/\d+\z/]) do |server|
      request.socket.write("HTTP/1.1 200 OK\r\n\r\n")
      other = { server => request.socket, request.socket => server }
      loop { IO.select(other.keys).first.each { other[_1].write(_1.readpartial(65_536)) } }
    end
  end

  def test_the_token_goes_to_the_hub_and_not_to_the_cdn
    resolve
    assert_equal [nil], tokens(@hub.front)
    File.write("#{@folder}/home/token", "\uFEFFsaved\r\n")
    { "" => "saved", "#{TOKEN}\n" => TOKEN }.each do |variable, sent|
      FileUtils.rm_rf(@cache)
      ENV["HF_TOKEN"] = variable
      assert_files MODEL, resolve
      assert_equal [["Bearer #{sent}"], [nil]], [tokens(@hub.front), tokens(@hub.cdn)]
    end
  end

  def test_the_token_is_not_sent_again_once_a_redirect_has_left_the_hub
    ENV["HF_TOKEN"] = TOKEN
    spoil { Response.empty(302, "Location" => "#{@hub.front.url}/me/tiny/resolve/main/#{WEIGHTS}") }
    assert_files MODEL, resolve
    assert_equal [["Bearer #{TOKEN}", nil], [nil]], [tokens(@hub.front), tokens(@hub.cdn)]
  end

  def test_a_refusal_names_the_cure_and_no_secret
    assert_refused(Tannin::FileError, "check the name", "set HF_TOKEN") { resolve("me/none") }
    ENV["HF_TOKEN"] = TOKEN
    @hub.fault = ->(*) { Response.empty(403, "X-Error-Code" => "GatedRepo", "X-Error" => TOKEN) }
    assert_secret_kept(Tannin::FileError, "accept its terms") { resolve }
    @hub.fault = ->(*) { Response.empty(TOKEN) }
    assert_secret_kept(Tannin::FileError, "not valid HTTP") { resolve }
    ENV["HF_TOKEN"] = "#{TOKEN}\nmore"
    assert_secret_kept(Tannin::InvalidArgumentError, "HF_TOKEN") { resolve }
    ENV.update("HF_TOKEN" => "", "http_proxy" => "socks5://me:secret@127.0.0.1:#{@hub.cdn.port}")
    assert_secret_kept(Tannin::FileError, "http_proxy") { resolve }
    ENV["HF_ENDPOINT"] = "me:secret@nowhere"
    assert_secret_kept(Tannin::InvalidArgumentError, "HF_ENDPOINT") { resolve }
  end

  def test_a_mirror_with_a_password_and_a_path
    ENV["HF_ENDPOINT"] = "#{@hub.front.url.sub("//", "//me:a%40b@")}/me/"
    assert_files MODEL, resolve("tiny")
    assert_empty @hub.front.requests.map(&:target).grep_v(%r{\A/me/tiny/})
    assert_equal [["Basic #{["me:a@b"].pack("m0")}"], [nil]], [tokens(@hub.front), tokens(@hub.cdn)]
  end

  def test_a_bad_redirect_is_an_error
    @hub.fault = ->(request, _) { Response.empty(307, "Location" => request.target) }
    assert_refused(Tannin::FileError, "without end") { resolve }
    [{ "Location" => "file://#{@folder}" }, { "Location" => "http://[" }, {}].each do |headers|
      @hub.fault = ->(*) { Response.empty(302, headers) }
      assert_refused(Tannin::FileError, "invalid") { resolve }
    end
  end

  def test_tls_is_verified_and_never_given_up
    serve_over_tls
    assert_match(/FileError.*SSL_CERT_FILE/, fetch_over_tls("SSL_CERT_FILE" => nil))
    spoil { Response.empty(302, "Location" => @hub.cdn.url.sub("https", "http")) }
    assert_match(/FileError.*not HTTPS/, fetch_over_tls)
    assert_files MODEL, fetch_over_tls
  end

  def test_https_goes_through_a_proxy_which_does_not_see_the_token
    serve_over_tls
    @proxy = MockServer.new { tunnel(_1) }
    %w[HTTPS_PROXY https_proxy ALL_PROXY].each do |name|
      FileUtils.rm_rf(@cache)
      proxy = "me:a%40b@127.0.0.1:#{@proxy.port}"
      assert_files MODEL, fetch_over_tls(name => proxy, "HF_TOKEN" => TOKEN)
      seen = @proxy.requests.map { [_1.verb, _1.target, _1.headers["proxy-authorization"]] }
      login = "Basic #{["me:a@b"].pack("m0")}"
      assert_equal [@hub.front, @hub.cdn].map { ["CONNECT", "127.0.0.1:#{_1.port}", login] }, seen
      assert_equal [nil], tokens(@proxy)
    end
  end

  def test_no_proxy_exempts_a_host
    @proxy = MockServer.new { Response.empty(407) }
    ENV.update("http_proxy" => @proxy.url, "no_proxy" => "other, 27.0.0.1,127.0.0.1:1")
    assert_refused(Tannin::FileError, "407", "proxy") { resolve }
    ["*", "other, 127.0.0.1", "127.0.0.0/8", "127.0.0.1:#{@hub.front.port}"].each do |rule|
      ENV["no_proxy"] = rule
      assert_files MODEL.except(WEIGHTS), resolve(weights: false, refresh: true)
    end
    assert_equal 1, @proxy.requests.size
  end
end
