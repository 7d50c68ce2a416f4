# frozen_string_literal: true

require "zlib"
require_relative "checksum"
require_relative "progress"

module Tannin
  module Hub
    # Completes one file from the byte at which it stops, and checks it.
    class Download
      # @param file [File] opened to append
      def initialize(remote, entry, file)
        @remote = remote
        @entry = entry
        @file = file
        @total = entry.bytes
        @furthest = file.size
      end

      def call
        Progress.show(@entry.name) do |progress|
          @progress = progress
          @remote.retrying(@entry.name) { attempt(_1) }
        end
      end

      private

      def attempt(retries)
        @file.truncate(0) if @total && @file.size > @total
        @remote.get(@entry, @file.size) { receive(_1) } unless @file.size == @total
        verify
      ensure
        retries.progressed if @file.size > @furthest
        @furthest = [@furthest, @file.size].max
      end

      def receive(response)
        position(response)
        case response["content-encoding"]&.downcase
        when nil, "identity" then copy(response)
        when "gzip", "x-gzip", "deflate" then inflate(response)
        else start_again("it came in an unknown Content-Encoding")
        end
      end

      # A server may ignore Range, and send the whole file.
      def position(response)
        return @file.truncate(0) if response.code == "200"
        return if response.code == "206" && response.content_range&.begin == @file.size

        start_again("the server sent another range than was asked for")
      end

      def copy(response)
        @total ||= response.content_length&.+(@file.size)
        check_framing(response)
        response.read_body { write(_1) }
      end

      def check_framing(response)
        return if @total || response.chunked? || Checksum.known?(@entry.etag)

        raise FileError, "#{@entry.name} came with no size and no checksum, so it cannot be " \
                         "checked; check HF_ENDPOINT and any proxy"
      end

      def inflate(response)
        stream = Zlib::Inflate.new(Zlib::MAX_WBITS + 32) # Either header: gzip's or zlib's.
        response.read_body { |chunk| stream.inflate(chunk) { write(_1) } }
        stream.finish { write(_1) }
      rescue Zlib::Error
        start_again("its compressed body is cut short or damaged")
      ensure
        stream.reset
        stream.close
      end

      def write(chunk)
        size = @file.size + chunk.bytesize
        start_again("it is longer than the #{@total} bytes announced") if @total && size > @total
        @file.write(chunk)
        @progress.update(size, @total)
      end

      def verify
        if @total && @file.size < @total
          raise Retry::Transient, "it ended after #{@file.size} of #{@total} bytes"
        end

        start_again("its checksum is wrong") unless Checksum.match?(@file, @entry.etag)
      end

      def start_again(problem)
        @file.truncate(0)
        raise Retry::Transient, problem
      end
    end
    private_constant :Download
  end
end
