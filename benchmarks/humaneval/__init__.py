"""HumanEval benchmark: how many tasks a model solves with selfcorrect, and with other methods.

Each method under comparison is called an arm.
"""
