# frozen_string_literal: true

# What a session reports about a plan.
module Tannin
  # Named fields that do not change.
  class Record
    include Serializable

    def self.fields(*names) = names.each { |name| define_method(name) { @fields.fetch(name) } }
    private_class_method :fields

    # @api private
    def initialize(**fields)
      @fields = fields
    end

    # @return [Hash{Symbol => Object}] the fields
    def to_h = @fields.dup

    # @return [Hash{Symbol => Object}] the fields, for JSON
    def as_json(_options = nil) = to_h

    def inspect = "#<#{self.class} #{@fields.map { |name, x| "#{name}=#{x.inspect}" }.join(" ")}>"
  end

  # A record that prints as text for people to read.
  class Report < Record
    # @api private
    def initialize(text:, **fields)
      super(**fields)
      @text = text
    end

    def to_s = @text

    def inspect = "#<#{self.class}\n#{@text.chomp}>"
  end
  private_constant :Record, :Report

  # What a plan runs, where, and in how much memory.
  #
  # @!attribute [r] steps
  #   @return [Array<Step>] in the order in which they run
  # @!attribute [r] fused
  #   @return [Integer] the ops that ride on another op's step
  # @!attribute [r] fallbacks
  #   @return [Integer] the steps that run on the CPU in place of the session's back end
  # @!attribute [r] copies
  #   @return [Integer] the copies between the back end's memory and the host's
  # @!attribute [r] pins
  #   @return [Array<String>] the roots and pins that the plan computes
  # @!attribute [r] arena_bytes
  #   @return [Integer] what its temporaries take
  # @!attribute [r] peak_live_bytes
  #   @return [Integer] the most that is alive at once, which no arena could go below
  # @!attribute [r] unplanned_bytes
  #   @return [Integer] what the temporaries would take with no fusion and no reuse
  # @!attribute [r] scratch_bytes
  #   @return [Integer] the working memory that its kernels may use besides
  class Summary < Report
    fields :steps, :fused, :fallbacks, :copies, :pins,
           :arena_bytes, :peak_live_bytes, :unplanned_bytes, :scratch_bytes

    # Its +ops+, such as "matmul+add+gelu"; the +backend+ that runs them; and a +description+ of its
    # result and operands.
    class Step < Record
      fields :ops, :backend, :description
    end

    # @api private
    def initialize(steps:, **fields) = super(steps: steps.map { Step.new(**_1) }, **fields)
  end

  # One run of a plan, timed.
  #
  # @!attribute [r] steps
  #   @return [Array<Step>] in the order in which they ran
  # @!attribute [r] total
  #   @return [Float] the seconds that all of them took
  class Profile < Report
    fields :steps, :total

    # A step with its +start+, counted from that of the run, and its +duration+, both in seconds.
    class Step < Summary::Step
      fields :start, :duration
    end

    # @api private
    def initialize(steps:, trace:, **fields)
      super(steps: steps.map { Step.new(**_1) }, **fields)
      @trace = trace
    end

    # @return [String] JSON in the Trace Event Format, which Perfetto and chrome://tracing open
    def to_chrome_trace = @trace
  end

  # The first node to produce a NaN or an infinity.
  #
  # @!attribute [r] node
  #   @return [Session::Node, nil] equal to the one that was built in a session; its name is in
  #     {description}
  # @!attribute [r] op
  #   @return [String] the core's name for its op
  # @!attribute [r] description
  #   @return [String] its name, its op, and the names and types of its operands
  # @!attribute [r] position
  #   @return [Array<Integer>] where the first such value is
  # @!attribute [r] value
  #   @return [Float] that value
  # @!attribute [r] operand
  #   @return [String, nil] the name of an operand that held one already
  class NonFinite < Report
    fields :node, :op, :description, :position, :value, :operand
  end

  # One node as two back ends compute it. +node+, +op+ and +description+ are as in {NonFinite}.
  #
  # @!attribute [r] own
  #   @return [Tensor] its value on the session's back end
  # @!attribute [r] other
  #   @return [Tensor] its value on the other
  # @!attribute [r] error
  #   @return [Float] the squared differences over the squares of {other}, each summed; infinite if
  #     the two differ in an integer, or in where they hold NaN or an infinity
  # @!attribute [r] position
  #   @return [Array<Integer>, nil] where they differ most, if they differ at all
  class Comparison < Report
    fields :node, :op, :description, :own, :other, :error, :position
  end
end
