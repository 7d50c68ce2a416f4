# frozen_string_literal: true

require "io/wait"
require "socket"

module Tannin
  class Server
    # A request's socket and log. Rack has no word for a hang-up, but Puma and Unicorn show their
    # sockets. Under another server, only a failed write to a stream reveals one.
    class Connection
      attr_reader :log

      def initialize(env)
        socket = env["puma.socket"] || env["unicorn.socket"]
        @socket = IO.try_convert(socket)
        @log = env["rack.errors"]
      end

      # Waits until the client closes the socket or sends more, and takes none of its bytes.
      # @return [Boolean] whether it has hung up
      def wait_for_hang_up
        while @socket.is_a?(BasicSocket) && @socket.wait_readable
          byte = @socket.recv_nonblock(1, Socket::MSG_PEEK, exception: false)
          return byte.to_s.empty? unless byte == :wait_readable
        end
        false
      rescue IOError, SystemCallError
        true
      end

      # On Linux, Puma corks the socket for a whole response, which holds each event for 200 ms.
      def uncork
        return unless @socket.is_a?(TCPSocket) && Socket.const_defined?(:TCP_CORK)

        @socket.setsockopt(:TCP, :CORK, false)
      rescue IOError, SystemCallError
        nil # The next write reports a closed socket.
      end
    end
    private_constant :Connection
  end
end
