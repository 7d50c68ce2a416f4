# frozen_string_literal: true

require "json"

# Reads float32 tensors from a safetensors file: a header's length, a JSON header, then the data.
class Safetensors
  # The file is not what it should be.
  class Invalid < StandardError; end

  def initialize(path)
    @path = path
    length = File.binread(path, 8)&.unpack1("Q<")
    invalid("is not a safetensors file") unless length&.between?(2, File.size(path) - 8)
    @header = JSON.parse(File.binread(path, length, 8))
    @data_start = 8 + length
  rescue JSON::ParserError
    invalid("has a damaged header")
  end

  # @return [Tannin::Tensor]
  def [](name)
    entry = @header.fetch(name) { invalid("has no tensor named #{name}") }
    invalid("holds #{name} as #{entry["dtype"]}, not F32") unless entry["dtype"] == "F32"
    first, last = entry["data_offsets"].map { @data_start + _1 }
    invalid("is cut short: #{name} ends at byte #{last}") if last > File.size(@path)
    Tannin.frombuffer(File.binread(@path, last - first, first), shape: entry["shape"])
  end

  private

  def invalid(problem) = raise(Invalid, "#{@path} #{problem}")
end
