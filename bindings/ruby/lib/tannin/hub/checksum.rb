# frozen_string_literal: true

require "openssl"

module Tannin
  module Hub
    # The hub's ETag is the SHA-256 of a large file, and Git's object id of a small one.
    module Checksum
      class << self
        def known?(etag) = etag.match?(/\A(?:\h{40}|\h{64})\z/)

        # A mirror's own kind of ETag says nothing about the bytes, and passes.
        def match?(file, etag)
          return true unless known?(etag)
          return digest("SHA256", file).casecmp?(etag) if etag.size == 64

          digest("SHA1", file, "blob #{file.size}\0").casecmp?(etag)
        end

        private

        def digest(algorithm, file, prefix = "")
          digest = OpenSSL::Digest.new(algorithm, prefix)
          buffer = String.new
          file.rewind
          digest << buffer while file.read(1 << 20, buffer)
          digest.hexdigest
        end
      end
    end
    private_constant :Checksum
  end
end
