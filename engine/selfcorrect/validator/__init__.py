"""The validator, which decides whether a candidate tree meets a contract.

Start at `validate`. `contract` and `test_selection` say what must pass, `checks` runs it, and `guards`, `completion`
and `gaps` prevent a false pass.
"""
