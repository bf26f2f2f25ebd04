"""Commands that are built on runs and the gate: batches, the operator, the outer loop and maintenance."""
