# frozen_string_literal: true

# Programs that use the gem's C library as its users would. Each prints the softmax of two zeros.
module LibraryUsers
  HALVES = "[0.5, 0.5]"

  THROUGH_FIDDLE = <<~RUBY
    require "tannin"
    require "fiddle/import"

    module C
      extend Fiddle::Importer
      dlload Tannin.library_path
      extern "void *tnn_session_new(int)"
      extern "void *tnn_weight_nd(void *, int, void *, size_t)"
      extern "void *tnn_softmax(void *, void *)"
      extern "int tnn_realize(void *, void *)"
      extern "int tnn_compute(void *)"
      extern "int tnn_download_f32(void *, void *, void *, size_t)"
    end

    s = C.tnn_session_new(0)
    y = C.tnn_softmax(s, C.tnn_weight_nd(s, 0, [2].pack("q"), 1))
    C.tnn_realize(s, y)
    C.tnn_compute(s)
    C.tnn_download_f32(s, y, values = [0, 0].pack("f*"), 2)
    print values.unpack("f*")
  RUBY

  IN_C = <<~C
    #include <stdio.h>
    #include <tannin.h>

    int main(void) {
        float values[2] = {0};
        tnn_session *s = tnn_session_new(0);
        tnn_tensor *y = tnn_softmax(s, tnn_weight_nd(s, TNN_F32, (int64_t[]){2}, 1));
        if (tnn_realize(s, y) || tnn_compute(s) || tnn_download_f32(s, y, values, 2)) return 1;
        printf("[%g, %g]", values[0], values[1]);
    }
  C

  THROUGH_A_COMPILER = <<~RUBY.freeze
    require "tannin"
    require "tmpdir"

    Dir.mktmpdir do |folder|
      Dir.chdir(folder) do
        File.write("main.c", #{IN_C.dump})
        lib = File.dirname(Tannin.library_path)
        system("cc", "main.c", "-I", Tannin.include_path, "-L", lib, "-ltannin", "-Wl,-rpath," + lib,
               exception: true)
        system("./a.out", exception: true)
      end
    end
  RUBY
end
