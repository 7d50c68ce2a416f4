# frozen_string_literal: true

require "openssl"
require_relative "loopback"

module Tannin
  class Server
    # Decides who may ask, and reads a bounded body.
    #
    # With no key, the danger is a web page in the user's own browser. Such a page can send JSON
    # only to its own origin, and if it points its own name at this machine, the Host shows that.
    class Guard
      def initialize(api_key, max_body_bytes)
        @key = digest(checked(api_key)) unless api_key.nil?
        @limit = Setting.integer("max_body_bytes", max_body_bytes, 1)
      end

      def admit(env) = @key ? check_key(env["HTTP_AUTHORIZATION"]) : check_local(env)

      # @return [String] bytes
      def read_body(env)
        check_type(env["CONTENT_TYPE"]) unless @key
        check_size(env["CONTENT_LENGTH"].to_i)
        input = env["rack.input"]
        input.rewind if input.respond_to?(:rewind)
        (input&.read(@limit + 1) || "").tap { check_size(_1.bytesize) }
      end

      private

      def checked(key)
        return key if key.is_a?(String) && key.b.match?(/\A[!-~]+\z/)

        raise InvalidArgumentError, "an API key must be a String of one or more printable ASCII " \
                                    "characters, with no space or line end"
      end

      # Digests have one length, so the time of their comparison tells nothing about the key.
      def digest(key) = OpenSSL::Digest.digest("SHA256", key)

      def check_key(header)
        given = header.to_s.b[/\ABearer +(\S+)\z/i, 1]
        return if OpenSSL.fixed_length_secure_compare(@key, digest(given.to_s))

        raise Failure.new("the API key is missing or wrong; send it as Authorization: Bearer KEY",
                          status: 401, code: "invalid_api_key",
                          headers: { "www-authenticate" => "Bearer" })
      end

      def check_local(env)
        host = (env["HTTP_HOST"] || env["SERVER_NAME"]).to_s.b.sub(/:\d+\z/, "")
        peers = [*env["REMOTE_ADDR"], *env["HTTP_X_FORWARDED_FOR"]&.b&.split(",")]
        return if [host, *peers].all? { Loopback.host?(_1.strip) }

        raise Failure.new("this server has no API key, so it answers only its own machine, under " \
                          "the Host localhost or 127.0.0.1; start it with a key", status: 403)
      end

      def check_type(type)
        return if type.to_s.b.match?(%r{\Aapplication/json\s*(;|\z)}i)

        raise Failure.new("send the body with Content-Type: application/json", status: 415)
      end

      def check_size(bytes)
        return if bytes <= @limit

        raise Failure.new("the body is over the limit of #{@limit} bytes; send less",
                          status: 413, code: "request_too_large")
      end
    end
    private_constant :Guard
  end
end
