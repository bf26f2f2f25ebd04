"""Made-up secrets, assembled at run time. Each is new, since the product remembers them for the whole process."""

import secrets


def made_up(prefix=""):
    return f"{prefix}q7Z2{secrets.token_hex(16)}"


def leaked(secret, text):
    """The pieces of the secret that `text` holds."""
    return [piece for start in range(len(secret) - 7) if (piece := secret[start : start + 8]) in text]
