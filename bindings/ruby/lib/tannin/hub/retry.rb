# frozen_string_literal: true

require "time"

module Tannin
  module Hub
    # Tries again after a failure that may pass, and waits twice as long each time.
    class Retry
      # A failure that may pass. +delay+ is how many seconds the server asked us to wait.
      class Transient < StandardError
        attr_reader :delay

        def initialize(message, delay = nil)
          super(message)
          @delay = delay
        end
      end

      STATUSES = %w[408 429 500 502 503 504].freeze
      FIRST_DELAY = 0.25
      LONGEST_DELAY = 300
      RETRIES = 6
      # With no answer yet there is most likely no network, which should be said soon.
      RETRIES_UNANSWERED = 2

      class << self
        # Raises Transient if the response says to try later.
        def check(response)
          return unless STATUSES.include?(response.code)

          raise Transient.new("the answer was #{response.code}", delay(response))
        end

        private

        # Retry-After is seconds or a date. The hub's own RateLimit has the seconds as "t=".
        def delay(response)
          after = response["retry-after"]
          return Float(after, exception: false) || (Time.httpdate(after) - Time.now) if after

          response["ratelimit"]&.[](/\bt=(\d+)/, 1)&.to_i if response.code == "429"
        rescue ArgumentError
          nil
        end
      end

      # @param limit [Integer, nil] the most retries, in place of the usual number
      def initialize(client, subject, limit)
        @limit = limit
        @client = client
        @subject = subject
        @failures = 0
      end

      def call
        yield self
      rescue Transient => e
        give_up(e) if @failures >= limit
        give_up(e, ", with a wait of over #{LONGEST_DELAY} s") if e.delay.to_f > LONGEST_DELAY
        sleep [e.delay.to_f, FIRST_DELAY * (2**@failures)].max
        @failures += 1
        retry
      end

      # A download that gets further each time may be cut any number of times.
      def progressed = @failures = 0

      private

      def limit = @limit || (@client.answered? ? RETRIES : RETRIES_UNANSWERED)

      def give_up(error, detail = nil)
        raise FileError, "could not fetch #{@subject} from #{@client.host}: #{error.message}" \
                         "#{detail}; try again later, or check the network, HTTPS_PROXY and " \
                         "HF_ENDPOINT", cause: nil
      end
    end
    private_constant :Retry
  end
end
