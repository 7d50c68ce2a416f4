# frozen_string_literal: true

require "ipaddr"
require "uri"

module Tannin
  module Hub
    # Chooses a proxy from the usual variables. Net::HTTP would read only http_proxy.
    module Proxy
      class << self
        # @return [Array] the host, port, user and password, as Net::HTTP.new takes them
        def for(uri)
          name = variables(uri.scheme).find { Settings[_1] }
          return [nil] if name.nil? || exempt?(uri)

          proxy = parse(name)
          [proxy.hostname, proxy.port, *credentials(proxy)]
        end

        def credentials(uri)
          [uri.user, uri.password].map { _1 && URI.decode_www_form_component(_1.gsub("+", "%2B")) }
        end

        private

        # Under CGI, a request's Proxy header becomes HTTP_PROXY.
        def variables(scheme)
          names = ["#{scheme}_proxy", "#{scheme.upcase}_PROXY", "all_proxy", "ALL_PROXY"]
          ENV.key?("REQUEST_METHOD") ? names - ["HTTP_PROXY"] : names
        end

        # The value may hold a password, so the message leaves it out.
        def parse(name)
          value = Settings[name].b.strip
          proxy = URI(value.include?("://") ? value : "http://#{value}")
          proxy.scheme == "http" && !proxy.host.to_s.empty? ? proxy : raise(URI::Error)
        rescue URI::Error
          raise FileError, "#{name} must look like http://host:port; a proxy that speaks SOCKS " \
                           "or TLS is not supported", cause: nil
        end

        def exempt?(uri)
          host = uri.hostname.downcase
          Settings["no_proxy", "NO_PROXY"].to_s.scrub.downcase.split(/[\s,]+/).any? do |rule|
            domain = rule.delete_suffix(":#{uri.port}").sub(/\A\*?\./, "")
            rule == "*" || ".#{host}".end_with?(".#{domain}") || covers?(domain, host)
          end
        end

        def covers?(network, host)
          IPAddr.new(network).include?(IPAddr.new(host))
        rescue IPAddr::Error
          false
        end
      end
    end
    private_constant :Proxy
  end
end
