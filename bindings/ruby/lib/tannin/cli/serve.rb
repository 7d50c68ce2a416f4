# frozen_string_literal: true

require_relative "../server"

module Tannin
  module CLI
    # +tannin serve+
    class Serve < Command
      QUEUE = 64
      # A model's threads beyond its queue: 16 for a whole batch, and as many to refuse the rest.
      THREADS = 32
      GRACE_SECONDS = 10
      BANNER = <<~TEXT
        Usage: tannin serve SOURCE... [options]

        Serves language and embedding models at OpenAI's /v1/chat/completions, /v1/responses,
        /v1/embeddings and /v1/models. A request names a model by its source.
      TEXT
      OPTIONS = {
        host: ["ADDRESS", "Any but loopback needs an API key (default: 127.0.0.1)"],
        port: ["N", OptionParser::DecimalInteger, "0 takes a free one (default: 8080)"],
        api_key: ["KEY", "Other users can see this, so prefer TANNIN_API_KEY"],
        max_body_bytes: ["N", OptionParser::DecimalInteger,
                         "The largest request (default: #{Server::MAX_BODY_BYTES})"],
        queue: ["N", OptionParser::DecimalInteger,
                "The most requests that wait for a model (default: #{QUEUE})"],
        cache_bytes: ["N", OptionParser::DecimalInteger, "The most that a KV cache may grow to"]
      }.freeze

      private

      # What can fail at once comes before the models, which may take minutes to fetch.
      def run(sources, host: "127.0.0.1", port: 8080, **options)
        options = { api_key: ENV.fetch("TANNIN_API_KEY", nil), queue: QUEUE,
                    max_body_bytes: Server::MAX_BODY_BYTES, **options }
        check(sources, host, port, options[:api_key])
        puma = puma(sources.size * (options[:queue] + THREADS), options[:max_body_bytes])
        url = listen(puma, host, port)
        puma.app = Server.new(sources, **options)
        serve(puma) { Terminal.write("Serving #{sources.join(", ")} at #{url}\n") }
        0
      end

      def check(sources, host, port, key)
        raise UsageError, "give a source, such as #{LLM::DEFAULT_MODEL}" if sources.empty?
        raise UsageError, "the port must be from 0 to 65535" unless port.between?(0, 65_535)
        return if key || Loopback.host?(host)

        raise UsageError, "other machines can reach #{host}, so set TANNIN_API_KEY or --api-key"
      end

      def puma(threads, limit)
        require_puma
        # Puma 5 logs through its events, and has no limit on a body.
        events = Puma::Events.stdio if Puma::Events.respond_to?(:stdio)
        options = { min_threads: 0, max_threads: threads, environment: "production",
                    http_content_length_limit: limit, force_shutdown_after: GRACE_SECONDS }
        Puma::Server.new(nil, events, options)
      end

      def require_puma
        %w[puma puma/configuration puma/events puma/server].each { require _1 }
      rescue LoadError
        raise StateError, 'serve needs Puma; run `gem install puma`, or add `gem "puma"` to ' \
                          "the Gemfile"
      end

      # @return [String] the base URL
      def listen(puma, host, port)
        puma.add_tcp_listener(host, port)
        "http://#{host.match?(/\A[^\[]*:/) ? "[#{host}]" : host}:#{puma.connected_ports.first}/v1"
      rescue SystemCallError, SocketError => e
        raise StateError, "cannot listen: #{e.message}; choose another --port or --host"
      end

      # The first signal lets the requests under way finish, and a second does not wait.
      def serve(puma)
        thread = puma.run
        yield
        thread.join
      rescue SignalException
        puma.stop(true)
      end
    end
  end
end
