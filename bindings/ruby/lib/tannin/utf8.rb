# frozen_string_literal: true

module Tannin
  # From a String in any encoding to valid UTF-8, or to an error that says why not.
  module Utf8
    class << self
      # @return [String]
      def from(text)
        unless text.is_a?(String)
          raise InvalidArgumentError, "expected a String, not a value of class #{text.class}"
        end

        text = bytes?(text) ? String.new(text, encoding: "UTF-8") : text.encode(Encoding::UTF_8)
        text.valid_encoding? ? text : raise(EncodingError, "it has invalid bytes")
      rescue EncodingError => e
        raise InvalidArgumentError, "the text cannot be read as UTF-8: #{e.message}; set its " \
                                    "encoding, or scrub it"
      end

      # The same, for a text into which spans will point.
      # @return [Array(String, Boolean)] with whether they count {bytes?}
      def indexed(text)
        utf8 = from(text)
        return [utf8, true] if bytes?(text)
        return [utf8, false] if text.encoding == Encoding::UTF_8 || utf8.size == text.size

        raise InvalidArgumentError, "spans cannot index this text in #{text.encoding}, which " \
                                    "counts characters in another way; encode it as UTF-8"
      end

      # For a message or a terminal: the same bytes, with any that are not UTF-8 replaced.
      def scrub(text) = String.new(text, encoding: Encoding::UTF_8).scrub

      # Whether it is read as UTF-8, although Ruby indexes it by bytes. Under the C locale, UTF-8
      # from files and the command line comes labelled as one of these.
      def bytes?(text) = text.encoding == Encoding::BINARY || text.encoding == Encoding::US_ASCII
    end
  end
  private_constant :Utf8
end
