# frozen_string_literal: true

require "net/http"
require "openssl"
require_relative "proxy"
require_relative "retry"

module Tannin
  module Hub
    # Keeps one connection open for each origin, and turns the network's errors into ours.
    class Connections
      CLOSED = [EOFError, Errno::ECONNRESET, Errno::EPIPE].freeze
      # Timeout::Error itself is the caller's, and passes through. So do the errors of a full disk.
      FAILURES = [*CLOSED, IOError, SocketError, OpenSSL::SSL::SSLError, Net::OpenTimeout,
                  Net::ReadTimeout, Net::WriteTimeout, Net::ProtocolError, Net::HTTPBadResponse,
                  Net::HTTPHeaderSyntaxError, Errno::ECONNABORTED, Errno::ECONNREFUSED,
                  Errno::ETIMEDOUT, Errno::EHOSTUNREACH, Errno::ENETUNREACH, Errno::ENETDOWN].freeze

      def self.origin(uri) = [uri.scheme, uri.hostname.downcase, uri.port]

      def initialize
        @open = {}
      end

      # Yields the response, with its body unread.
      def request(uri, request, timeout, &)
        exchange(uri, request, timeout, &)
      rescue *FAILURES => e
        @open.delete(Connections.origin(uri))&.finish
        raise failure(uri, e), cause: nil
      end

      def close = @open.each_value(&:finish).clear

      private

      # A server may close an idle connection at any time, which is no failure.
      def exchange(uri, request, timeout)
        idle = @open[Connections.origin(uri)]
        http = @open[Connections.origin(uri)] ||= connect(uri)
        http.read_timeout = timeout
        http.request(request) do |response|
          idle = nil
          yield response
        end
      rescue *CLOSED
        raise unless idle

        @open.delete(Connections.origin(uri)).finish
        retry
      end

      def connect(uri)
        http = Net::HTTP.new(uri.hostname, uri.port, *Proxy.for(uri))
        http.use_ssl = uri.scheme == "https"
        http.open_timeout = 10
        http.max_retries = 0 # It would yield a second response, from the first byte.
        http.start
      rescue SystemCallError => e
        raise SocketError, e.message
      end

      # A malformed answer is quoted in its error, and might echo the token.
      def failure(uri, error)
        text = error.message.scrub
        text = "the answer is not valid HTTP" if error.is_a?(Net::HTTPBadResponse)
        return Retry::Transient.new(text) unless text.include?("certificate verify failed")

        FileError.new("the certificate of #{uri.host} is not trusted (#{text}); if a proxy " \
                      "signs it, set SSL_CERT_FILE to a file with the proxy's certificate")
      end
    end
    private_constant :Connections
  end
end
