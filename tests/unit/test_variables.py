import pytest

from trtbake.errors import Refused
from trtbake.recipe.variables import check_variable

HUB_TOKEN = "hf_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRTBAKE_API_KEY_FILE", "/run/secrets/key"),
        ("MAX_TOKENS", "4096"),
        ("TRTBAKE_DEFAULT_MAX_TOKENS", "256"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "/certs/client.pem"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=search,owner=ana@example.com"),
        ("https_proxy", "http://proxy.example.com:3128"),
        ("TRTBAKE_HOST", "a-name-that-only-the-cluster-knows"),
        ("TRTBAKE_LOG_FORMAT", "JSON"),
        ("MONKEY", 'a "b" $c \\d\ne'),
        ("EMPTY", ""),
    ],
)
def test_ordinary_variables_pass(name, value):
    assert check_variable(name, value) is None


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("HF_TOKEN", "swordfish", "secret"),
        ("db_password", "swordfish", "secret"),
        ("TRTBAKE_API_KEY", "true", "secret"),
        ("TRTBAKE_API_KEY_FILE", "swordfish", "secret"),
        ("AWS_SECRET_ACCESS_KEY", "/wordfish/x", "secret"),
        ("SIGNING_KEY", "swordfish", "secret"),
        ("NOTE", f"use {HUB_TOKEN}", "secret"),
        ("https_proxy", "http://me:swordfish@proxy.example.com", "secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer swordfish", "secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=swordfish", "secret"),
        (HUB_TOKEN, "swordfish", "name"),
        ("MY-NAME", "swordfish", "name"),
        ("", "swordfish", "name"),
        ("NOTE", "sword\0fish", "character"),
        ("TRTBAKE_LOG_FORMAT", "swordfish", "one of"),
        ("TRTBAKE_WORKERS", "9000", "from 1 to 64"),
    ],
)
def test_a_refusal_never_repeats_the_value(name, value, said):
    with pytest.raises(Refused) as raised:
        check_variable(name, value)
    message = str(raised.value)
    assert said in message
    assert value not in message
    assert HUB_TOKEN not in message
