# frozen_string_literal: true

require "json"
require_relative "test_helper"

# What loading costs a process, and what a save that goes wrong leaves behind.
class FileMannersTest < TanninTest
  MEGABYTES = <<~'RUBY'
    def mb(name) = File.read("/proc/self/status")[/#{name}:\s*(\d+)/, 1].to_i / 1024
  RUBY

  FAILED_SAVE = <<~RUBY
    Tannin.save("m.gguf", { w: Tannin.ones(2) })
    begin
      Tannin.save("m.gguf", { w: Tannin.ones(1 << 20) })
    rescue Tannin::FileError => e
      puts e.message
    end
    p [Dir.children("."), Tannin.load("m.gguf")["w"].to_a]
  RUBY

  def setup = @folder = Dir.mktmpdir

  def teardown = FileUtils.rm_rf(@folder)

  def run_there(script) = assert_ruby("-C", @folder, "-rtannin", "-e", script)

  def growth_in_mb(script)
    skip "resident memory is read from /proc" unless File.exist?("/proc/self/status")
    Integer(run_there("#{MEGABYTES}\nstart = mb(:VmRSS)\n#{script}\np mb(:VmHWM) - start"))
  end

  def test_loading_reads_no_tensor_even_of_a_type_that_converts
    header = JSON.generate(w: { dtype: "F64", shape: [1 << 27], data_offsets: [0, 1 << 30] })
    File.binwrite("#{@folder}/m", [header.size, header].pack("Q<a*"))
    File.truncate("#{@folder}/m", 8 + header.size + (1 << 30))
    assert_operator growth_in_mb('Tannin.parameter(Tannin.load("m")["w"]).shape'), :<, 10
  end

  def test_a_model_is_resident_about_once_however_its_weights_are_used
    Tannin.save("#{@folder}/m.gguf", %w[a b c d].to_h { [_1, Tannin.ones(2048, 2048)] })
    # An FFN copies its weights and then packs them, so one is briefly there twice.
    { "Tannin.compile { |x| ws.reduce(x, :linear) }.call(x)" => 78,
      "ws.map { Tannin.parameter(_1) }.tap { _1.reduce(x, :linear) }" => 78,
      "ws.map { |w| w.to(:int32).tap { w.free } }" => 90,
      "ws.each_slice(2).map { Tannin::FFN.new(*_1) }.each { _1.forward(x) }" => 90 }
      .each do |use, most|
      growth = growth_in_mb("ws = Tannin.load('m.gguf').values; x = Tannin.ones(1, 2048); #{use}")
      assert_includes 60..most, growth, use
    end
  end

  def test_loaded_tensors_are_shown_and_saved_without_becoming_resident
    Tannin.save("#{@folder}/m.gguf", %w[a b].to_h { [_1, Tannin.ones(2048, 4096)] })
    use = "ws = Tannin.load('m.gguf'); ws.inspect; Tannin.save('m.safetensors', ws)"
    assert_operator growth_in_mb(use), :<, 16
    assert_equal 1 << 23, Tannin.load("#{@folder}/m.safetensors")["b"].sum.item
  end

  def test_a_weight_is_not_resident_twice_while_it_is_packed
    Tannin.save("#{@folder}/w.npy", Tannin.ones(4096, 4096))
    use = "w = Tannin.load('w.npy')['w']; Tannin.compile { _1.linear(w) }.(Tannin.ones(1, 4096))"
    assert_includes 60..80, growth_in_mb(use)
  end

  def test_forked_workers_share_tensors_that_were_loaded_and_not_yet_used
    skip "private memory is read from /proc" unless File.exist?("/proc/self/smaps_rollup")
    Tannin.save("#{@folder}/w.npy", Tannin.ones(1 << 24))
    sum, private_kb = run_there(<<~'RUBY').split.map(&:to_f)
      w = Tannin.load("w.npy")["w"]
      report = -> { puts w.sum.item, File.read("/proc/self/smaps_rollup")[/Private_Dirty:\s*(\d+)/, 1] }
      Process.wait(fork(&report))
    RUBY
    assert_equal 1 << 24, sum
    assert_operator private_kb, :<, 32_000
  end

  def test_files_beyond_the_descriptors_may_be_removed_and_still_notice_a_write
    40.times { Tannin.save("#{@folder}/#{_1}.npy", Tannin.ones(1 << 17)) }
    assert_equal "[131072.0, 131072.0, :refused, :refused, :refused]\n", run_there(<<~RUBY)
      Process.setrlimit(:NOFILE, 32)
      all = Array.new(40) { Tannin.load("\#{_1}.npy").values.first }
      File.delete("36.npy")
      File.write("37.npy", "1234", 9000)
      File.truncate("38.npy", 9000)
      File.write("39.npy", "0" * 100_000, 9000)
      File.delete("38.npy", "39.npy")
      p(all.last(5).map do |w|
        w.sum.item
      rescue Tannin::FileError
        :refused
      end)
    RUBY
  end

  def test_metadata_that_stands_for_too_much_is_refused_under_a_cap_on_memory
    messages = run_there(<<~RUBY).lines
      Process.setrlimit(:AS, 1 << 30)
      shared = [0].then { |zero| 4.times.reduce(zero) { |inner, _| [inner] * 1000 } }
      [shared, [].tap { _1 << _1 }, ["x" * 1_000_000] * 1_000_000, ["x" * 1_000_000] * 1050]
        .each do |k|
        Tannin.save("m.gguf", {}, metadata: { k: })
      rescue Tannin::Error => e
        puts e.message
      end
    RUBY
    phrases = ["16777216 items", "nested over 16 deep", "1073741824 bytes", "out of memory"]
    phrases.zip(messages) { |phrase, message| assert_includes message, phrase }
  end

  def test_a_file_of_very_many_tensors_loads_or_is_refused_under_any_cap_on_memory
    skip "the address space is read from /proc" unless File.exist?("/proc/self/status")
    one = Tannin.ones(1)
    Tannin.save("#{@folder}/m.gguf", Array.new(100_000) { [_1.to_s, one] }.to_h)
    outcomes = [20, 60, 120, 180, 1000].map { |spare| run_there(<<~RUBY) }
      #{MEGABYTES}
      Process.setrlimit(:AS, (mb(:VmSize) + #{spare}) << 20)
      begin
        p Tannin.load("m.gguf").size
      rescue Tannin::OutOfMemoryError
        p :refused
      end
    RUBY
    assert_equal %W[:refused\n 100000\n], outcomes.values_at(0, -1)
  end

  def test_the_collector_sees_the_metadata_of_dropped_files
    Tannin.save("#{@folder}/m.gguf", {}, metadata: { tokens: [0] * 200_000 })
    assert_operator growth_in_mb('100.times { Tannin::TensorFile.new("m.gguf") }'), :<, 200
  end

  def test_many_tensors_and_many_loads_use_up_no_descriptors_or_mappings
    one = Tannin.ones(1)
    Tannin.save("#{@folder}/many.safetensors", Array.new(70_000) { [_1.to_s, one] }.to_h)
    Tannin.save("#{@folder}/large.npy", Tannin.ones(1 << 18))
    assert_equal "70000.0\n", run_there(<<~RUBY)
      Process.setrlimit(:NOFILE, 32)
      kept = Array.new(100) { Tannin.load("large.npy") }
      p Tannin.load("many.safetensors").values.sum(&:item)
    RUBY
  end

  def test_a_limit_on_the_size_of_files_is_an_error_and_spares_the_old_file
    output = run_there("Process.setrlimit(:FSIZE, 1 << 20)\n#{FAILED_SAVE}")
    assert_match(/m.gguf.*ulimit -f.*\n\[\["m.gguf"\], \[1.0, 1.0\]\]/, output)
  end

  def test_a_full_disk_is_an_error_and_spares_the_old_file
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"']
    skip "a private tmpfs cannot be mounted" unless system(*small_disk, @folder, err: File::NULL)
    output, = Open3.capture2e(*small_disk, @folder, RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib",
                              "-C", @folder, "-rtannin", "-e", FAILED_SAVE)
    assert_match(/m.gguf.*No space left.*\n\[\["m.gguf"\], \[1.0, 1.0\]\]/, output)
  end

  # Signals a child that has begun a save of 4 GB; gives what is in the folder afterwards.
  def signalled_save(signal)
    Tannin.save("#{@folder}/m.gguf", { w: Tannin.ones(2) })
    child = spawn(RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", "-C", @folder, "-rtannin", "-e",
                  "Tannin.save('m.gguf', { w: Tannin.zeros(1 << 30) })", err: File::NULL)
    waiter = Process.detach(child)
    waiter.join(0.001) while waiter.alive? && Dir["#{@folder}/.*.tmp"].none? { File.size?(_1) }
    Process.kill(signal, child)
    assert_equal Signal.list[signal], waiter.value.termsig
    assert_equal [1, 1], Tannin.load("#{@folder}/m.gguf")["w"].to_a
    Dir.children(@folder)
  end

  def test_a_kill_during_a_save_spares_the_old_file = signalled_save("KILL")

  def test_a_request_to_end_during_a_save_spares_the_old_file_and_leaves_no_other
    assert_equal ["m.gguf"], signalled_save("TERM")
  end
end
