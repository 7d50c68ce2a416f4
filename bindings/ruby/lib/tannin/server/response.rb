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

        def each = @source.call(->(event) { yield frame(event) })

        def close = @on_close.call

        private

        def frame(event)
          return "data: #{event}\n\n" if event.is_a?(String)

          "#{"event: #{event[:type]}\n" if event[:type]}data: #{Response.dump(event)}\n\n"
        end
      end

      # An event may repeat a request's deepest field, one level further down.
      def self.dump(value) = JSON.generate(value, max_nesting: false)

      def self.json(value, status: 200, headers: {})
        text = dump(value)
        own = { "content-type" => "application/json", "content-length" => text.bytesize.to_s }
        [status, own.merge(headers), [text]]
      end

      # The headers keep the stream from being buffered: +last-modified+ by Rack::ETag,
      # +no-transform+ by Rack::Deflater, and +x-accel-buffering+ by nginx.
      # @yieldparam emit [Proc] sends a String, or a Hash whose +:type+, if any, names the event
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
