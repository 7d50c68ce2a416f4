# frozen_string_literal: true

require_relative "test_helper"

# The names that a user meets, and those that are left free.
class NamesTest < TanninTest
  def test_an_axis_is_given_by_position_or_by_keyword_but_not_both
    x = Tannin.tensor([[0, 0], [0, 4]])
    reduced = [x.sum(0), x.mean(1, keepdim: true), x.argmax(-1)]
    assert_equal [[0, 4], [[0], [2]], [0, 1]], reduced.map(&:to_a)
    assert_close [[0.5, 0.017986], [0.5, 0.982014]], x.softmax(0)
    assert_equal [[4, 2], [2, 4]], [Tannin.cat([x, x]), Tannin.cat([x, x], 1)].map(&:shape)
    assert_refused(Tannin::InvalidArgumentError, "twice") { x.sum(0, dim: 1) }
  end

  def test_a_module_keeps_no_private_methods_for_a_subclass_to_replace
    assert_empty Tannin::NN::Module.private_instance_methods(false)
  end

  # Loaders, debuggers and type checkers ask every module in the process for its name or ancestors.
  def test_no_module_replaces_a_method_that_all_modules_have
    Tannin.constants.each { Tannin.const_get(_1) }
    require "tannin/cli"
    name = Module.instance_method(:name)
    own = ObjectSpace.each_object(Module).select { name.bind_call(_1)&.start_with?("Tannin::") }
    replaced = [Tannin, *own].flat_map do |mod|
      meta = mod.singleton_class
      names = meta.instance_methods(false) + meta.private_instance_methods(false)
      (names & Module.instance_methods).map { "#{name.bind_call(mod)}.#{_1}" }
    end
    assert_empty replaced.grep_v(/Module\.attr_(writer|accessor)|(Reply|Encoding|Entry)\.inspect/)
  end

  def test_every_device_is_named_by_a_symbol
    w = Tannin.ones(1, 1, device: "REF")
    owners = [w, Tannin::FFN.new(w, w, device: "REF"), Tannin::Session.new(device: "REF"),
              Tannin.compile(device: "REF") { nil }]
    assert_equal [:ref], (owners.map(&:device) + [Tannin.backends[1], Tannin.devices[1].name]).uniq
  end

  def test_every_public_constant_has_a_signature
    signatures = Dir["#{ROOT}/bindings/ruby/sig/*.rbs"].map { File.read(_1) }.join
    declared = signatures.scan(/^ *(?:class |module )?([A-Z]\w*)/).flatten
    constants = [Tannin, Tannin::NN, Tannin::Optim].flat_map(&:constants)
    assert_empty constants.map(&:name) - declared - ["CLI"] # Only the command loads it.
  end
end
