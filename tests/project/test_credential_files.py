import json

import pytest

from selfcorrect.project.credentials import extract_secret_values, is_hidden_from_models, is_private_file
from selfcorrect.project.reader import read_project
from tests.support.made_up import made_up

SECRET = made_up()
CREDENTIALS = {
    "credentials.json": json.dumps({"user": "ann", "password": SECRET}),
    "prod.env": f"export DB_PASSWORD={SECRET} # rotate it\nDEBUG=true\n",
    ".envrc": f"export TOKEN='{SECRET}'",
    ".aws/credentials": f"[default]\naws_secret_access_key = {SECRET}\nregion = eu-west-1\n",
    "config/secrets.yaml": f"db:\n  password: {SECRET}\n",
    ".streamlit/secrets.toml": f'stripe = "{SECRET}"',
    "infra/prod.auto.tfvars": f'db_password = "{SECRET}"',
    "terraform.tfstate": json.dumps({"resources": [{"attributes": {"password": SECRET}}]}),
    ".kube/config": f"users:\n- user:\n    token: {SECRET}\n",
    ".docker/config.json": json.dumps({"auths": {"registry": {"auth": SECRET}}}),
    ".pgpass": f"db:5432:app:ann:{SECRET}\n",
    ".htpasswd": f"ann:{SECRET}\n",
    ".netrc": f"machine host login ann password {SECRET}\n",
    ".npmrc": f"//registry.npmjs.org/:_authToken={SECRET}\n",
    ".ssh/deploy": SECRET,
    "github_token.txt": f"{SECRET}\n",
    ".token": SECRET,
    "token.json": json.dumps({"token": SECRET}),
    "client_secret_1.apps.json": json.dumps({"installed": {"client_secret": SECRET}}),
    "ann_accessKeys.csv": f"Access key ID,Secret access key\nann,{SECRET}\n",
    "google.json": json.dumps({"type": "authorized_user", "refresh_token": SECRET}),
    "cluster.yaml": f"users:\n- user:\n    client-key-data: {SECRET}\n",
    "tests/credentials.json": json.dumps({"api_key": SECRET}),
}
HARMLESS = {
    "credentials.py": f"TOKEN = '{SECRET}'",
    "secrets.py": "",
    "token.js": "",
    "config.env.js": "",
    "docs/secrets.md": "",
    ".env.example": "API_KEY=your-key",
    "secrets.sample.yaml": "password: changeme",
    "terraform.tfvars.example": "",
    "tokens.json": json.dumps({"colour": {"token": "primary-500"}}),
    "tokens.txt": "IF\nELSE\n",
    "keys.json": json.dumps({"key": SECRET[:8]}),
    "emails/reset_password.txt": "Hello",
    "k8s/serviceaccount.yaml": "kind: ServiceAccount",
    "secret_santa.csv": "ann,bob\n",
    "config.yaml": "password: ${DB_PASSWORD}\nclient_secret: your-client-secret\ntoken_url: https://host/token\n",
    "compose.yaml": f"password: {SECRET}",
    "locales/en/credentials.json": json.dumps({"password": "Enter your password"}),
    "tests/fixtures/credentials.json": json.dumps({"user": "ann", "password": "hunter2"}),
    "tests/fixtures/simple.env": "A=1\nSECRET=abc\n",
    "tests/cassettes/login.yaml": f"access_token: {SECRET}",
}


@pytest.mark.parametrize("in_git", [False, True])
def test_untracked_credentials_are_withheld_and_nothing_else(workdir, in_git):
    workdir.write({**CREDENTIALS, **HARMLESS})
    if in_git:
        workdir.git("init")
    snapshot = read_project(workdir.root)
    assert (sorted(snapshot.private_files), list(snapshot.tree)) == (sorted(CREDENTIALS), sorted(HARMLESS))


@pytest.mark.parametrize("path", CREDENTIALS)
def test_the_secret_in_a_credential_file_is_found(path):
    assert extract_secret_values(path, CREDENTIALS[path].encode()) == [SECRET]


def test_a_committed_credential_file_is_for_the_checks_but_not_for_a_model():
    files = {".env": b"DEBUG=true", "secrets.yaml": f"key: {SECRET}".encode(), ".env.example": b"", ".npmrc": b"a=b"}
    assert not any(is_private_file(path, data, tracked=True) for path, data in files.items())
    assert [path for path, data in files.items() if is_hidden_from_models(path, data)] == [".env", "secrets.yaml"]
