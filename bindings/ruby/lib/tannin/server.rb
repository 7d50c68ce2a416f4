# frozen_string_literal: true

require "json"
require "uri"
require_relative "../tannin"

module Tannin
  # A Rack app with OpenAI's +/v1/chat/completions+, +/v1/responses+, +/v1/embeddings+ and
  # +/v1/models+. It needs no gem, and it logs no prompt.
  #
  # @example In config/routes.rb
  #   mount Tannin::Server.new([llm, embed], api_key: ENV.fetch("TANNIN_API_KEY")), at: "/ai"
  class Server
    MAX_BODY_BYTES = 4 << 20

    # @param models [Array, Hash] each an {LLM}, a {Pipeline::Embedding} or a source, which is
    #   loaded now. A request names one by its source, or by its key in a Hash.
    # @param api_key [String, nil] without one, only this machine is answered
    # @param max_body_bytes [Integer] a larger request is refused
    # @param loading [Hash] keywords of {LLM.from_pretrained}, for the sources
    def initialize(models = nil, api_key: nil, max_body_bytes: MAX_BODY_BYTES, **loading)
      # Ruby takes a Hash without braces for keywords.
      unless models
        raise InvalidArgumentError, "give the models first, as an Array or as a Hash in braces: " \
                                    'Server.new({ "chat" => llm })'
      end

      @guard = Guard.new(api_key, max_body_bytes)
      @models = Models.new(models, **loading)
    end

    # @param env [Hash] a Rack request
    # @return [Array] its status, headers and body
    def call(env)
      status, headers, body = respond(env)
      [status, headers, env["REQUEST_METHOD"] == "HEAD" ? [] : body]
    end

    def inspect = "#<#{self.class} #{@models.names.join(", ")}>"

    private

    def respond(env)
      @guard.admit(env)
      route(env, Connection.new(env))
    rescue StandardError => e
      Failure.from(e, env["rack.errors"]).to_rack
    end

    # The version is optional, so that the app can be mounted at /v1 itself.
    def path(env) = env["PATH_INFO"].to_s.b.sub(%r{\A/v1(?=/)}, "").chomp("/")

    def route(env, connection)
      endpoint = { "/chat/completions" => Completion, "/responses" => Responses,
                   "/embeddings" => Embeddings }[path(env)]
      return endpoint.new(@models, post(env), connection).respond if endpoint

      case path(env)
      when "/models" then get(env) { @models.list }
      when %r{\A/models/(.+)} then get(env) { @models.describe(unescape(Regexp.last_match(1))) }
      else refuse_path
      end
    end

    def refuse_path
      raise Failure.new("this server has only /v1/chat/completions, /v1/responses, " \
                        "/v1/embeddings and /v1/models, and stores nothing",
                        status: 404, code: "unknown_url")
    end

    def get(env)
      allow(env, "GET", "HEAD")
      Response.json(yield)
    end

    def post(env)
      allow(env, "POST")
      Params.parse(@guard.read_body(env))
    end

    def allow(env, *methods)
      return if methods.include?(env["REQUEST_METHOD"])

      raise Failure.new("use #{methods.first} for this path",
                        status: 405, headers: { "allow" => methods.join(", ") })
    end

    def unescape(name) = URI::DEFAULT_PARSER.unescape(name).force_encoding(Encoding::UTF_8)
  end
end

%w[chat_request completion connection embeddings failure guard job models params response responses
   responses_request tools].each { require_relative "server/#{_1}" }
