"""Registry credentials for pulls and builds. A broken credential helper gives none, so public images still work."""

import shutil
from typing import Any

from docker import APIClient, auth

from .daemon import describe_error


def find_credentials(image: str) -> tuple[dict[str, Any], str | None]:
    """Return the user's credentials for the registry of `image`, and the error if they could not be read."""
    registry, _ = auth.resolve_repository_name(image)
    try:
        config = auth.load_config()
        helper = config.get_credential_store(registry)
        if helper and not shutil.which(f"docker-credential-{helper}"):  # docker-py would print a warning
            return {}, f"docker-credential-{helper} is not on PATH"
        return dict(config.resolve_authconfig(registry) or {}), None
    except Exception as error:  # a helper is any program, and docker-py parses its output unchecked
        return {}, describe_error(error)


def use_hub_credentials(api: APIClient) -> None:
    """Make the client's builds send only the credentials for Docker Hub, which has the runner's base image.

    Before each build, docker-py would ask every configured helper about every registry, and stop if one failed.
    """
    client: Any = api
    client._auth_configs = auth.AuthConfig({"auths": {auth.INDEX_URL: find_credentials("python")[0]}})
