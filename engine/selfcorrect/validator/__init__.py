"""Judges trees. Nobody's word counts but its own."""

from selfcorrect.validator.bench import Bench, open_bench
from selfcorrect.validator.contract import Contract, Policy
from selfcorrect.validator.judge import measure_coverage, prepare, validate

__all__ = ["Bench", "Contract", "Policy", "measure_coverage", "open_bench", "prepare", "validate"]
