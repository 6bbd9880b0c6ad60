import random
import string

import pytest

from gpu_suite.secrets import Masker, looks_secret

TOKEN = "xq7_R2d9LmZ04vTbW8kYp3NcJ6hUa1sEfG5oKi"


@pytest.mark.parametrize(
    "name",
    ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "db_pwd", "WANDB_API_KEY", "apiKey",
     "NPM_AUTH", "SENTRY_DSN", "SLACK_WEBHOOK_URL", "GH_PAT", "AUTHTOKEN", "MY_TOKEN2"],
)  # fmt: skip
def test_secret_names(name):
    assert looks_secret(name)


@pytest.mark.parametrize(
    "name",
    ["PATH", "PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "MAX_NEW_TOKENS",
     "KEYBOARD", "CUDA_VISIBLE_DEVICES", "BYPASS_CACHE", "XAUTHORITY"],
)  # fmt: skip
def test_ordinary_names(name):
    assert not looks_secret(name)


def test_trivial_values_leave_text_alone(tmp_path):
    masker = Masker(
        {
            "USE_AUTH": "1",
            "HAS_TOKEN": "true",
            "SSH_AUTH_SOCK": "/run/user/1000/agent.sock",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json"),
            "TOKENIZERS_PARALLELISM": "false",
            "DB_PASSWORD": "postgres",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "CACHE_KEY": "1024",
            "ADMIN_PASSWORD": "my-database-connection-phrase",
        }
    )
    text = (
        f"1 true false /run/user/1000/agent.sock {tmp_path}/account.json test_postgres.py testing "
        "1024 the database connection was lost"
    )
    assert masker(text) == text


def test_a_short_password_is_masked_only_as_a_word():
    masker = Masker({"DB_PASSWORD": "hunter2"})
    assert masker("login('hunter2') by hunter23") == "login('***') by hunter23"


@pytest.mark.parametrize(
    ("environ", "text", "masked"),
    [
        ({}, "see https://bob:Zx81kq0p@host/a", "see https://bob:***@host/a"),
        ({}, f"git+https://{TOKEN}@host/r.git", "git+https://***@host/r.git"),
        ({"CACHE": "redis://:ab1@host:6379"}, "redis://:ab1@host:6379", "redis://:***@host:6379"),
        ({"DB": "pg://u:p%40ss-w0rd@h/db"}, "bad password p@ss-w0rd", "bad password ***"),
        ({"DATA": f"https://h/f?a=1&sig={TOKEN}"}, f"GET /f?sig={TOKEN}", "GET /f?sig=***"),
        ({"API_KEY": "ab/cd+ef=12345"}, "?k=ab%2Fcd%2Bef%3D12345", "?k=***"),
    ],
)
def test_credentials_in_urls(environ, text, masked):
    assert Masker(environ)(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "t.py::test_parse[https://bob:Zx81kq0p@host]",
        'url = f"pg://{user}:{password}@host"',
        "http://localhost:8080/a@b ssh://git@host/repo",
    ],
)
def test_urls_without_a_secret_stay(text):
    assert Masker({})(text) == text


def test_a_key_of_several_lines():
    key = f"-----BEGIN KEY-----\n{TOKEN}\n{TOKEN[::-1]}\n-----END KEY-----\n"
    masker = Masker({"DEPLOY_KEY": key})
    for text in (key, repr(key), repr(key.encode()), key.replace("\n", "\nE   + ")):
        assert TOKEN[:6] not in masker(text)
        assert TOKEN[::-1][:6] not in masker(text)


def test_nothing_recognisable_is_left_in_pytests_own_output(pytester, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", TOKEN * 2)
    pytester.makepyfile("""
        import os
        T = os.environ["SERVICE_TOKEN"]
        def test_shortened(): assert T == "other"
        def test_diffed(): assert T == T[:60] + "!" + T[61:]
        def test_nested(): assert {"a": [T], "b": 1} == {"a": [], "b": 1}
        def test_contained(): assert "Z04v" not in T
    """)
    output = pytester.runpytest("-l").stdout.str()
    pieces = [TOKEN[start : start + 6] for start in range(len(TOKEN) - 5)]
    assert all(piece in output for piece in pieces)
    masked = Masker({"SERVICE_TOKEN": TOKEN * 2})(output)
    assert [piece for piece in pieces if piece in masked] == []


def test_any_long_piece_is_masked_wherever_it_stands():
    rng = random.Random(0)
    for _ in range(300):
        secret = "".join(rng.choices(string.ascii_letters + string.digits, k=40))
        start = rng.randrange(20)
        piece = secret[start : start + rng.randint(12, 20)]
        margin = " " * rng.randrange(9)
        assert Masker({"A_TOKEN": secret})(f"{margin}<{piece}>") == f"{margin}<***>"


def test_deep_masks_what_was_learnt_later_and_copies():
    masker = Masker({})
    masker.learn({"A_TOKEN": TOKEN})
    masker.learn({"A_TOKEN": "gone"})
    data = {"error": {"message": f"bad {TOKEN}", "code": 1}, "notes": [(TOKEN, None)]}
    assert masker.deep(data) == {
        "error": {"message": "bad ***", "code": 1},
        "notes": [("***", None)],
    }
    assert data["notes"] == [(TOKEN, None)]
