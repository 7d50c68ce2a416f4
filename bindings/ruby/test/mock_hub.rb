# frozen_string_literal: true

require "digest"
require "openssl"
require "socket"
require "uri"

# An HTTP server on loopback that records its requests. The block gives each one's Response.
class MockServer
  Request = Struct.new(:verb, :target, :headers, :socket) do
    def get?(name) = verb == "GET" && target.end_with?(name)
  end

  # If +ending+ is set, it is called after the body, and the connection is then closed.
  Response = Struct.new(:status, :headers, :body, :ending) do
    def self.empty(status, headers = {}) = new(status, { "Content-Length" => 0, **headers }, "")

    def cut(bytes, &ending) = self.class.new(status, headers, body[0, bytes], ending || proc {})

    def with(body, changes = {})
      merged = headers.merge("Content-Length" => body.bytesize, **changes).compact
      self.class.new(status, merged, body, proc {})
    end
  end

  attr_reader :requests

  # @param tls [OpenSSL::SSL::SSLContext, nil]
  def initialize(tls: nil, &respond)
    @server = TCPServer.new("127.0.0.1", 0)
    @tls = tls
    @respond = respond
    @requests = []
    @threads = []
    @listener = Thread.new { loop { @threads << Thread.new(@server.accept) { serve(_1) } } }
  end

  def port = @port ||= @server.addr[1]

  def url = "#{@tls ? "https" : "http"}://127.0.0.1:#{port}"

  def stop
    port
    @listener.kill.join
    @threads.each { _1.kill.join }
    @server.close
  end

  private

  def serve(client)
    socket = @tls ? OpenSSL::SSL::SSLSocket.new(client, @tls).tap(&:accept) : client
    while (head = socket.gets("\r\n\r\n"))
      line, *fields = head.split("\r\n")
      headers = fields.to_h { _1.split(": ", 2) }.transform_keys(&:downcase)
      break unless answer(Request.new(*line.split.first(2), headers, socket))
    end
  rescue SystemCallError, IOError, OpenSSL::SSL::SSLError
    nil # The client went away.
  ensure
    client.close
  end

  def answer(request)
    @requests << request
    response = @respond.call(request)
    return unless response

    fields = response.headers.map { |name, value| "#{name}: #{value}\r\n" }.join
    body = request.verb == "HEAD" ? "" : response.body
    request.socket.write("HTTP/1.1 #{response.status} Mock\r\n#{fields}\r\n".b + body.b)
    response.ending&.call
    !response.ending
  end
end

# Serves the model me/tiny as huggingface.co does: a small file by a relative redirect, and a large
# one by a redirect to a CDN at another origin.
class MockHub
  Response = MockServer::Response
  ROUTE = %r{/(?<model>.+?)/(?<route>resolve|stored)/(?<revision>[^/]+)/(?<name>.+)}

  # +fault+ is called with each request and the right response, and gives the one to send.
  attr_accessor :fault
  attr_reader :front, :cdn

  def initialize(tls: nil)
    @commits = {}
    @refs = {}
    @blobs = {}
    @fault = ->(_, response) { response }
    @front = MockServer.new(tls:) { @fault.call(_1, route(_1)) }
    @cdn = MockServer.new(tls:) do |request|
      @fault.call(request, content(request, @blobs[request.target[/\h{64}/]], "ETag" => '"cdn"'))
    end
  end

  # @return [String] the new commit
  def push(files, ref = "main")
    commit = Digest::SHA1.hexdigest(files.inspect)
    @commits[commit] = files
    files.each_value { @blobs[Digest::SHA256.hexdigest(_1)] = _1 }
    @refs[ref] = commit
  end

  def forget(commit) = @commits.delete(commit)

  def requests = front.requests + cdn.requests

  # The requests that were answered with a file's bytes.
  def downloads(name = "")
    requests.select { _1.get?(name) && _1.target.match?(%r{/stored/|/\h{64}/}) }
  end

  def stop = [front, cdn].each(&:stop)

  private

  def route(request)
    parts = ROUTE.match(URI(request.target).path)&.captures
    return Response.empty(404) unless parts

    model, route, revision, name = parts.map { URI.decode_www_form_component(_1) }
    return Response.empty(307, "Location" => "/me#{request.target}") if model == "tiny"
    return Response.empty(401, "X-Error-Code" => "RepoNotFound") unless model == "me/tiny"

    commit = @refs.fetch(revision, revision)
    return Response.empty(404, "X-Error-Code" => "RevisionNotFound") unless @commits[commit]

    file(request, route, commit, name)
  end

  def file(request, route, commit, name)
    body = @commits[commit][name]
    headers = { "X-Repo-Commit" => commit }
    return Response.empty(404, "X-Error-Code" => "EntryNotFound", **headers) unless body

    path = request.target[%r{/(?:resolve|stored)/[^/]+/(.+)}, 1]
    return large(body, path, headers) if name.end_with?(".safetensors", ".gguf", ".bin")

    etag = Digest::SHA1.hexdigest("blob #{body.bytesize}\0".b + body.b).inspect
    return content(request, body, "ETag" => "W/#{etag}", **headers) if route == "stored"

    Response.new(307, { "Location" => "/me/tiny/stored/#{commit}/#{path}", "Content-Length" => 5,
                        "X-Linked-Etag" => etag, **headers }, "Moved")
  end

  def large(body, path, headers)
    sha256 = Digest::SHA256.hexdigest(body)
    Response.empty(302, "Location" => "#{cdn.url}/#{sha256}/#{path}", "ETag" => '"pointer"',
                        "X-Linked-Etag" => sha256.inspect, "X-Linked-Size" => body.bytesize,
                        **headers)
  end

  def content(request, body, headers)
    size = body.bytesize
    from = request.headers["range"]&.[](/\d+/)&.to_i
    return Response.new(200, { "Content-Length" => size, **headers }, body.b) unless from
    return Response.empty(416) if from >= size

    Response.new(206, { "Content-Range" => "bytes #{from}-#{size - 1}/#{size}",
                        "Content-Length" => size - from, **headers }, body.b[from..])
  end
end
