# frozen_string_literal: true

require "time"

module Tannin
  class Server
    # Rack responses. Their headers are in lower case, which Rack 3 needs and Rack 2 takes.
    module Response
      # A Rack body of server-sent events. Servers close it even if they never read it.
      class Events
        def initialize(on_close, &source)
          @on_close = on_close
          @source = source
        end

        def each = @source.call(->(data) { yield "data: #{data}\n\n" })

        def close = @on_close.call
      end

      def self.json(value, status: 200, headers: {})
        text = JSON.generate(value)
        own = { "content-type" => "application/json", "content-length" => text.bytesize.to_s }
        [status, own.merge(headers), [text]]
      end

      # The headers keep the stream from being buffered: +last-modified+ by Rack::ETag,
      # +no-transform+ by Rack::Deflater, and +x-accel-buffering+ by nginx.
      # @yieldparam emit [Proc] sends one event's data
      def self.events(on_close:, &source)
        headers = { "content-type" => "text/event-stream; charset=utf-8",
                    "cache-control" => "no-cache, no-transform",
                    "last-modified" => Time.now.httpdate, "x-accel-buffering" => "no" }
        [200, headers, Events.new(on_close, &source)]
      end
    end
    private_constant :Response
  end
end
