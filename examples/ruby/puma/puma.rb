# frozen_string_literal: true

# The workers already keep the cores busy, so each computes on one.
ENV["TANNIN_NUM_THREADS"] ||= "1"

bind "tcp://127.0.0.1:#{ENV.fetch("PORT", 9292)}"
workers 2
threads 4, 4
preload_app!
