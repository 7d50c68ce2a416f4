# frozen_string_literal: true

require_relative "../test_helper"

# Python's safetensors, gguf and NumPy write files, and find the same in Tannin's copies of them.
class PythonFilesTest < TanninTest
  CACHE = ENV.fetch("XDG_CACHE_HOME") { "#{Dir.home}/.cache" }
  PYTHON = "#{ENV.fetch("TANNIN_PEERS", "#{CACHE}/tannin/peers")}/venv/bin/python".freeze
  FILES = %w[types.safetensors large.safetensors types.gguf large.gguf large.npy big-half.npy
             fortran.npy scalar.npy empty.npy].freeze
  UNREADABLE = ["float8", "wide integer", "wide float", "Q8_K"].freeze

  def python(*arguments)
    output, status = Open3.capture2e(PYTHON, "#{ROOT}/tests/fixtures/files_python.py", *arguments)
    assert_predicate status, :success?, output
    output
  end

  def test_files_go_from_python_through_tannin_and_back_unchanged
    skip "run `make peers` to set up Python" unless File.executable?(PYTHON)
    Dir.mktmpdir do |folder|
      python("write", folder)
      FILES.each do |name|
        file = Tannin::TensorFile.new("#{folder}/#{name}")
        Tannin.save("#{folder}/copy-#{name}", file.to_h.except(*UNREADABLE),
                    metadata: file.metadata, metadata_types: file.metadata_types)
      end
      assert_equal FILES.map { "copy-#{_1}" }.sort, python("check", folder).scan(/^copy-.*/)
    end
  end
end
