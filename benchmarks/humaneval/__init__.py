"""How much a model solves with the loop, beside other ways to spend the same model."""
