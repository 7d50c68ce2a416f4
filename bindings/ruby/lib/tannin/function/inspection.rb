# frozen_string_literal: true

module Tannin
  class Function
    # Seeing inside a {Function}. Each method takes the arguments of a {Function#call}, and traces
    # the block if their shapes are new. Ops are named after the lines that they were written on.
    module Inspection
      # @return [Summary] the steps, fusions and memory, and whatever falls back to the CPU
      def summary(*arguments, **keywords) = inspected(arguments, keywords).plan.summary

      # @return [String] a drawing in Graphviz's DOT language
      def to_dot(*arguments, **keywords) = inspected(arguments, keywords).plan.to_dot

      # @return [String] that drawing as SVG, by Graphviz's +dot+ program
      def to_svg(...)
        require "open3"
        svg, complaint, status = Open3.capture3("dot", "-Tsvg", stdin_data: to_dot(...))
        return svg.force_encoding(Encoding::UTF_8) if status.success?

        raise Error, "Graphviz's dot failed (#{complaint.strip}); to_dot gives what it was to draw"
      rescue SystemCallError => e
        raise Error, "to_svg needs Graphviz's dot program (#{e.message}); install graphviz, " \
                     "or use to_dot"
      end

      # Runs the function once, and times each step. Its writes go to copies, so parameters,
      # optimizers and generators stay as they are. The first profile of a shape includes the first
      # touch of memory.
      # @return [Profile]
      def profile(*arguments, **keywords) = Profile.new(**report(:profile, arguments, keywords))

      # Runs the function an op at a time, gradients and updates too, up to the first NaN or
      # infinity. It works on copies, so nothing changes. A mask's minus infinity does not count.
      # @return [NonFinite, nil] with no +node+; its description has the line and the operands
      def find_non_finite(*arguments, **keywords)
        report(:find_non_finite, arguments, keywords)&.then { NonFinite.new(**_1, node: nil) }
      end

      private

      def report(kind, arguments, keywords)
        data = []
        inspected(arguments, keywords, data).report(kind, data)
      end

      def inspected(arguments, keywords, data = [])
        if Trace.current
          raise TraceError, "a function cannot be inspected inside a Tannin.compile block, where " \
                            "it is inlined; inspect the outer one"
        end

        key = Nest.key(arguments, keywords, data)
        (@traces.peek(key) || program_for(key, arguments, keywords, data)).trace
      end
    end
    private_constant :Inspection
  end
end
