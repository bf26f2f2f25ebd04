"""Diagnosis of failures that are caused by something missing from the sandbox, and not by the code."""
