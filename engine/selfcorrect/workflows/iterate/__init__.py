"""The outer loop: start a Jules session, validate its pull request, merge it, and start the next.

`runner` is the entry point, `loop` takes the steps, and `state` stores them. The `jules_*` modules talk to Jules.
"""
