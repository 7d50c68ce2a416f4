# frozen_string_literal: true

require_relative "test_helper"

# Tests of nodes, each of which runs once on every back end.
class GraphTest < TanninTest
  INF = Float::INFINITY

  def self.method_added(name)
    super
    return unless name.start_with?("test_") && !name.match?(/ on \w+\z/)

    body = instance_method(name)
    remove_method(name)
    Tannin.backends.each do |device|
      define_method("#{name} on #{device}") do
        @session = Tannin::Session.new(device:)
        body.bind_call(self)
      end
    end
  end

  # An input that holds +data+.
  def given(data, dtype: :float32, **options)
    tensor = Tannin.tensor(data, dtype:)
    @session.input(tensor.shape, dtype:, **options).tap { @session.upload(_1, tensor) }
  end

  def integers(data) = given(data, dtype: :int32)

  def computed(node) = @session.realize(node).compute.download(node)

  def assert_exact(expected, node, dtype = :float32)
    assert_equal Tannin.tensor(expected, dtype:), computed(node)
  end

  def assert_near(expected, node) = assert_close(expected, computed(node))
end
