# frozen_string_literal: true

require "digest"
require "fileutils"
require "net/http"
require "openssl"

# Fetches a model's files from huggingface.co, or from HF_ENDPOINT, into the user's cache.
module Hub
  # The file is not in the cache, and could not be fetched.
  class Unavailable < StandardError; end

  NETWORK_ERRORS = [SocketError, SystemCallError, IOError, Timeout::Error, OpenSSL::SSL::SSLError,
                    Net::HTTPExceptions, Net::HTTPBadResponse, Net::HTTPHeaderSyntaxError,
                    URI::Error].freeze

  class << self
    # @return [String] the path of the whole file
    def fetch(model, name, sha256:)
      cache = setting("XDG_CACHE_HOME") || File.join(Dir.home, ".cache")
      path = File.join(cache, "tannin", "models", model, name)
      endpoint = setting("HF_ENDPOINT")&.chomp("/") || "https://huggingface.co"
      uri = URI("#{endpoint}/#{model}/resolve/main/#{name}")
      download(uri, path, sha256) unless File.exist?(path)
      path
    rescue *NETWORK_ERRORS => e
      raise Unavailable, "could not fetch #{model}: #{e.message}"
    end

    private

    def setting(name) = ENV.fetch(name, "").then { _1 unless _1.empty? }

    # The file gets its name only once it is known to be whole, and not some proxy's error page.
    def download(uri, path, sha256)
      partial = "#{path}.#{Process.pid}.partial"
      FileUtils.mkdir_p(File.dirname(path))
      File.open(partial, "wb") { |file| get(uri) { |response| save(response, file) } }
      raise IOError, "the checksum is wrong" unless Digest::SHA256.file(partial) == sha256

      File.rename(partial, path)
    ensure
      FileUtils.rm_f(partial)
    end

    def connect(uri, &)
      raise URI::Error, "#{uri} is not an http or https URL" unless uri.is_a?(URI::HTTP)

      options = { use_ssl: uri.scheme == "https", open_timeout: 10, max_retries: 0 }
      Net::HTTP.start(uri.hostname, uri.port, **options, &)
    end

    def get(uri, redirects = 5, &block)
      connect(uri) do |http|
        http.request_get(uri.request_uri, "Accept-Encoding" => "identity") do |response|
          location = response["location"] if response.is_a?(Net::HTTPRedirection)
          next get(uri + location, redirects - 1, &block) if location && redirects.positive?

          response.value # raises unless it is a success
          block.call(response)
        end
      end
    end

    def save(response, file)
      total = response.content_length
      warn "Fetching #{total ? total / 1_000_000 : "?"} MB into #{File.dirname(file.path)}"
      response.read_body { file.write(_1) }
    end
  end
end
