from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from selfcorrect.core.redaction import Redactor, redact
from selfcorrect.core.secrets import register_secret_variables, register_secrets
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.project.credentials import register_tree_secrets
from selfcorrect.project.masking import SecretMasks, writes_mask
from selfcorrect_sandboxes import File
from tests.support.made_up import leaked, made_up


def tree_of(files):
    return Tree({path: File(text.encode()) for path, text in files.items()})


@pytest.mark.parametrize(
    "form",
    [
        "ghp_{}",
        "GOCSPX-{}",
        'aws_secret_access_key = "{}"',
        '{{"refresh_token": "{}"}}',
        "API_KEY: str = '{}'",
        "https://host/path?access_token={}&page=2",
        "https://{}@host/repo.git",
        "amqp://app:{}@queue",
        "Authorization: Basic {}",
        "https://hooks.slack.com/services/{}",
        "TOKEN = '{0}'\nValueError: {0} was refused",
    ],
)
def test_a_secret_is_known_by_its_shape_or_its_label(form):
    secret = made_up()
    assert not leaked(secret, redact(form.format(secret)))


@pytest.mark.parametrize(
    "text",
    [
        'password = "hunter2"',
        "token = get_token()",
        "token = base64UrlEncodeSha256Digest(data)",
        "secret = settings.OAUTH2_CLIENT_SECRET_V2_NAME",
        'api_key = "your-api-key-goes-here-please"',
        "DEBUG=true",
        'url = f"postgres://{user}:{password}@{host}/db"',
        "postgres://postgres:postgres@localhost/db https://user:${TOKEN}@host",
        "commit = '3e71f9ff9f8c61cf1c3e3d77920b5a6b775ad419'",
    ],
)
def test_ordinary_code_stays_readable(text):
    assert redact(text) == text


def test_only_the_secret_variables_are_registered():
    secret = {"APP_SECRET": "correct horse battery", "dbPassword": "x9Kp2q", "STRIPE": made_up()}
    ordinary = {
        "DEBUG": "true",
        "POSTGRES_PASSWORD": "postgres",
        "API_KEY": "your_api_key_here",
        "TOKEN_URL": "https://login.example/token",
        "SSH_KEY": "/home/ann/.ssh/id_rsa",
        "MODEL": "gpt-4o-mini-2024-07-18",
    }
    register_secret_variables({**secret, **ordinary, "DATABASE_URL": "postgres://app:tr0ub%40dor-3@db/app"})

    assert [redact(value) for value in (*secret.values(), "tr0ub@dor-3")] == ["[redacted]"] * 4
    assert [redact(value) for value in ordinary.values()] == list(ordinary.values())


def test_a_default_password_that_names_the_project_is_no_secret():
    dotenv = "DB_NAME=bookshelf\nDB_PASSWORD=bookshelf\nMQ_PASSWORD=inventory\n"
    register_tree_secrets(tree_of({".env": dotenv, "inventory/a.py": ""}))
    assert redact("import bookshelf, inventory") == "import bookshelf, inventory"


def test_threads_share_what_they_register():
    redactor, secrets = Redactor(), [made_up() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(register_secrets, ([secret] for secret in secrets)))
    assert redactor.redact_text(" ".join(secrets)) == " ".join(["[redacted]"] * 8)


def test_a_secret_that_a_program_shortened_or_escaped_is_found():
    register_secrets([secret := made_up(), odd := f'p@ss "{made_up()[:9]}"'])
    token = made_up("ghp_")
    for text in (f"'{secret[:12]}...{secret[-13:]}'", f"{secret[:9]}[20 chars]", f"+ {secret[:-3]}", secret[5:]):
        assert not leaked(secret, redact(text))
    assert redact(f"assert '{token[:12]}...{token[-13:]}' == 1") == "assert '[redacted]' == 1"
    assert redact(quote(odd, safe="")) == "[redacted]"


@pytest.mark.parametrize("form", ["ghp_{}", "redis://app:{}@cache", "api_key={}", "{}"])
def test_clipping_leaves_no_half_of_a_secret(form):
    secret = made_up()
    register_secrets([secret] if form == "{}" else [])
    for before in range(0, 300, 3):
        text = f"{'.' * before} {form.format(secret)} {'.' * (300 - before)}"
        assert not leaked(secret, redact(truncate(text, 200)))


def test_a_mask_is_restored_only_if_its_value_may_stand_in_code():
    in_code, in_dotenv, in_goal, invented = (made_up("ghp_") for _ in range(4))
    tree = tree_of({"api.py": f"TOKEN = '{in_code}'", ".env": f"A={in_dotenv}\nB={in_code}\nC={in_goal}"})
    register_tree_secrets(tree)
    masks = SecretMasks(tree, f"Use {in_goal}.")
    hidden = masks.mask(f"[redacted-2] {in_code} {in_dotenv} {in_goal} {invented} {in_code}")

    assert hidden == "[redacted-2] [redacted-1] [redacted-3] [redacted-4] [redacted-5] [redacted-1]"
    assert masks.unmask(hidden) == f"[redacted-2] {in_code} [redacted-3] {in_goal} {invented} {in_code}"


@pytest.mark.parametrize(
    ("new", "is_refused"),
    [
        ("T = '[redacted-1]'", True),
        ("T = '[redacted]'", True),
        ("T = 'REDACTED'", True),
        ("T = os.environ['T']", False),
        ("T = '{}'\nlog('[redacted]')", False),
    ],
)
def test_writing_a_mask_is_noticed(new, is_refused):
    token = made_up("ghp_")
    assert writes_mask(f"T = '{token}'", new.format(token)) == is_refused
