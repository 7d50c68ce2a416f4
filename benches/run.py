"""Runs all the benchmarks, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import sys

import baseline
import eager
import embedding
import ffn
import models
import ported
import report
import ruby
import sass
import scaling
import simulation
import toy
import training
import transformer

if __name__ == "__main__":
    SUITES = ffn.SUITE, transformer.SUITE, training.SUITE, ruby.SUITE, models.SUITE, toy.SUITE
    OTHERS = embedding.SUITE, ported.SUITE, eager.SUITE, scaling.SUITE, sass.SUITE
    sys.exit(report.main(__doc__, *SUITES, *OTHERS, simulation.SUITE, baseline.SUITE))
