# frozen_string_literal: true

module Tannin
  # From a +tokenizer.json+ to the native tokenizer, or to an error that says what it is instead.
  module TokenizerFile
    MAX_BYTES = 1 << 28
    # What a download often leaves in place of the file.
    IMPOSTORS = {
      %r{\Aversion https://git-lfs}n => "it is a Git LFS pointer; run `git lfs pull`",
      /\A(?:\xEF\xBB\xBF)?\s*</n => "it is an HTML page; download the raw file"
    }.freeze

    class << self
      def load(path)
        parse(File.open(path, "rb") { read(_1) }, path)
      rescue NoMemoryError
        raise OutOfMemoryError, "out of memory to read #{path.inspect}; free some", cause: nil
      rescue SystemCallError => e
        raise FileError, "cannot read #{path.inspect}: #{e.class.new.message}; give the path of " \
                         "a tokenizer.json", cause: nil
      end

      def parse(json, source)
        check_size(json.bytesize, source) if json.is_a?(String)
        Native::Tokenizer.new(json)
      rescue InvalidArgumentError, InternalError => e # The crate panics on some damaged files.
        start = json.to_s.byteslice(0, 256).b
        reason = IMPOSTORS.find { |pattern, _| pattern.match?(start) }&.last ||
                 e.message.sub(/\Ainternal error[^:]*: /, "")
        raise FormatError, "#{source} is not a valid tokenizer.json: #{reason}", cause: nil
      end

      private

      # A pipe has no size, and may have no end, so it is read in pieces.
      def read(file)
        check_size(file.size, file.path)
        return file.read if file.stat.file?

        json = "".b
        json << file.read(1 << 20) until file.eof? || json.size > MAX_BYTES
        json
      end

      def check_size(bytes, source)
        return if bytes <= MAX_BYTES

        raise FormatError, "#{source} has over #{MAX_BYTES} bytes, the limit for a " \
                           "tokenizer.json; check that it is one"
      end
    end
  end
  private_constant :TokenizerFile
end
