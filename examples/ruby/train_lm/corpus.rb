# frozen_string_literal: true

require "digest"

# Text as windows of bytes. Its last tenth is held out, for validation.
class Corpus
  class Unusable < StandardError; end

  # Bytes as text that is safe to print, whatever a young model has drawn.
  def self.text(bytes)
    bytes.pack("C*").force_encoding("UTF-8").scrub.gsub(/[^[:print:]\n\t]/, "?")
  end

  attr_reader :digest

  def initialize(paths, context)
    text = paths.map { read(_1).b }.join("\n")
    @window = context + 1
    least = 10 * @window
    raise Unusable, "The text has #{text.size} bytes; give at least #{least}" if text.size < least

    @training, @validation = text.unpack("a#{text.size * 9 / 10} a*")
    @digest = Digest::SHA256.hexdigest(text)
  end

  def to_s = "#{@training.size} bytes to train on and #{@validation.size} to validate"

  def training_batch(size, random)
    batch(Array.new(size) { @training[random.rand(@training.size - @window + 1), @window] })
  end

  def validation_batches(size) = held_out(8 * size).each_slice(size).map { batch(_1) }

  def prompts(count) = held_out(count).map { _1.bytes.drop(1) }

  private

  # In UTF-8, with "\n" for each line's end. A byte order mark may name another encoding.
  def read(path)
    text = File.read(path, mode: "rb:bom|utf-8:utf-8")
    wrong = text.each_line.find_index { !_1.valid_encoding? || _1.include?("\0") }
    raise Unusable, "#{path}, line #{wrong + 1}, is not UTF-8; save it as UTF-8 text" if wrong

    text.gsub(/\r+\n|\r/, "\n")
  rescue EncodingError => e
    raise Unusable, "#{path} is damaged: #{e.message}; save it as UTF-8 text"
  end

  # Windows that are spread evenly over the validation text.
  def held_out(count)
    Array.new(count) { @validation[_1 * (@validation.size - @window) / count, @window] }
  end

  def batch(windows) = Tannin.tensor(windows.map(&:bytes), dtype: :int32)
end
