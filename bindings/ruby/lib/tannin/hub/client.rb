# frozen_string_literal: true

require_relative "connections"

module Tannin
  module Hub
    # Makes requests of the hub, follows redirects, and keeps the token from any other origin.
    class Client
      REDIRECTS = 10
      LARGEST_REDIRECT_BODY = 1 << 20

      def initialize
        @endpoint = web_address { URI(Settings.endpoint.b.strip.sub(%r{/*\z}, "/")) }
        raise InvalidArgumentError, "HF_ENDPOINT must look like https://host" unless @endpoint

        @connections = Connections.new
        @answered = false
      end

      # For messages, so without any password.
      def host = @endpoint.port == @endpoint.default_port ? @endpoint.host : authority

      def answered? = @answered

      # A redirect to another origin is followed unless the block accepts it as the answer.
      # @return [Array<Net::HTTPResponse>] each redirect, and then the answer
      def head(path)
        responses = []
        follow(Net::HTTP::Head, path, {}, "HF_HUB_ETAG_TIMEOUT") do |response, target|
          responses << response
          target && (own?(target) || !yield(response))
        end
        responses
      end

      # Yields the last response, with its body unread.
      def get(path, headers)
        follow(Net::HTTP::Get, path, headers, "HF_HUB_DOWNLOAD_TIMEOUT") do |response, target|
          target ? discard(response) : yield(response)
          target
        end
      end

      def close = @connections.close

      private

      def authority = "#{@endpoint.host}:#{@endpoint.port}"

      def own?(uri) = Connections.origin(uri) == Connections.origin(@endpoint)

      # Yields each response and where it redirects, and goes there if the block says so.
      def follow(verb, path, headers, timeout, &step)
        uri = @endpoint + path
        trusted = true
        REDIRECTS.succ.times do
          trusted &&= own?(uri)
          uri = hop(uri, request(verb, uri, headers, trusted), Settings.seconds(timeout), step)
          break unless uri
        end
        raise FileError, "#{host} redirects without end; check HF_ENDPOINT and any proxy" if uri
      end

      def hop(uri, request, timeout, step)
        target = nil
        @connections.request(uri, request, timeout) do |response|
          @answered = true
          Retry.check(response)
          target = redirect(uri, response)
          target = nil unless step.call(response, target)
        end
        target
      end

      def request(verb, uri, headers, trusted)
        headers = { "Accept-Encoding" => "identity", "User-Agent" => "tannin", **headers }
        verb.new(uri.request_uri, headers).tap { authorize(_1) if trusted }
      end

      def authorize(request)
        return request.basic_auth(*Proxy.credentials(@endpoint)) if @endpoint.user

        Settings.token&.then { request["Authorization"] = "Bearer #{_1}" }
      end

      # The address may be signed, so the message leaves it out.
      def redirect(uri, response)
        return unless response.is_a?(Net::HTTPRedirection)

        target = web_address { uri + escape(response["location"]) } if response["location"]
        return target if target && [uri.scheme, "https"].include?(target.scheme)

        raise FileError, "#{uri.host} redirects to an address that is invalid or not HTTPS; " \
                         "check HF_ENDPOINT and any proxy"
      end

      def escape(location) = location.b.gsub(/[^!-~]/n) { format("%%%02X", _1.ord) }

      def web_address
        uri = yield
        uri if uri.is_a?(URI::HTTP) && !uri.host.to_s.empty?
      rescue URI::Error
        nil
      end

      # Net::HTTP would keep a body of any size.
      def discard(response)
        size = 0
        response.read_body do |chunk|
          size += chunk.bytesize
          raise IOError, "a redirect is too long" if size > LARGEST_REDIRECT_BODY
        end
      end
    end
    private_constant :Client
  end
end
