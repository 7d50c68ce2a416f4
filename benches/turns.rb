# frozen_string_literal: true

# The loop of a turns.Program.
module Turns
  # Reads a number of calls, and prints their seconds.
  def self.serve(job)
    $stdout.sync = true
    $stdin.each_line do |calls|
      start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      Integer(calls).times(&job)
      puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
    end
  end
end
