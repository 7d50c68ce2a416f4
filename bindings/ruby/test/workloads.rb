# frozen_string_literal: true

require "tannin"

# The same product through each way of computing, on any number of rows.
module Workloads
  WAYS = %i[ffn session compiled eager].freeze
  WIDTH = 512
  # On the reference back end this many rows take several seconds.
  LONG = 8192

  # For a {TanninTest}.
  module Assertions
    # A +stress+ of 1 makes only minor collections, which are far quicker.
    def assert_stress_changes_nothing(rounds:, stress:)
      assert_equal "[true]", assert_ruby("-r#{__FILE__}", "-e", <<~RUBY)
        GC.auto_compact = true if GC.respond_to?(:compact)
        workloads = Workloads::WAYS.map { Workloads.build(_1, width: 2) }
        GC.stress = #{stress}
        answers = Array.new(#{rounds}) do
          GC.compact if GC.respond_to?(:compact)
          workloads.map { Workloads.right?(_1, width: 2) }
        end
        print answers.flatten.uniq
      RUBY
    end

    def assert_peak_under_500_mb(script)
      skip "peak memory is read from /proc" unless File.exist?("/proc/self/status")
      status = assert_ruby("-rtannin", "-e", script, "-e", 'print File.read("/proc/self/status")')
      assert_operator Integer(status[/VmHWM:\s*(\d+)/, 1]), :<, 500_000
    end
  end

  module_function

  # A lambda from a tensor of ones, `[rows, width]`, to one of `width`s.
  def build(way, device: :cpu, width: WIDTH)
    weight = Tannin.ones(width, width)
    case way
    when :ffn then ffn(weight, device)
    when :session then session(weight, device)
    when :compiled then Tannin.compile(device:) { _1.matmul(weight) }.to_proc
    when :eager then ->(x) { x.to(device).matmul(weight.to(device)) }
    end
  end

  def ffn(weight, device)
    block = Tannin::FFN.new(weight, weight, device:)
    ->(x) { block.forward(x).pre }
  end

  def session(weight, device)
    session = Tannin::Session.new(device:)
    input = session.input([1, weight.shape.first])
    product = input.matmul(session.weight(weight.shape).tap { session.upload(_1, weight) })
    session.realize(product)
    ->(x) { session.resize(input, x.shape).upload(input, x).compute.download(product) }
  end

  def right?(workload, rows: 2, width: WIDTH)
    workload.call(Tannin.ones(rows, width)).to_a == Array.new(rows, Array.new(width, width))
  end
end
