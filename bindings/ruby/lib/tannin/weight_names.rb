# frozen_string_literal: true

module Tannin
  # Makes the errors and reports of a {Recording} call each weight what its model calls it.
  module WeightNames
    private

    def name_weights(holders)
      @captured.each do |tensor, traced|
        holders.name_of(tensor)&.then { @session.set_name(traced.id, _1) }
      end
    end

    # Finding the names takes a look through every module. So the block adds its op without them,
    # and only if that is refused does it try again, for the better message.
    def naming_weights(named: false)
      yield
    rescue ShapeError, DTypeError
      raise if named

      name_weights(Trace::Holders.new([]))
      named = true
      retry
    end
  end
  private_constant :WeightNames
end
