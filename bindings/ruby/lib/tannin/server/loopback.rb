# frozen_string_literal: true

require "ipaddr"

module Tannin
  # The names and addresses by which only this machine is reached.
  module Loopback
    # It asks no resolver, whose answer a stranger could choose.
    def self.host?(host)
      host.casecmp?("localhost") || IPAddr.new(host).native.loopback?
    rescue ArgumentError
      false
    end
  end
  private_constant :Loopback
end
