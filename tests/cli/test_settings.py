"""Where a node's settings come from, and what is said when they are wrong."""

import codecs
import re
import traceback
from dataclasses import replace
from pathlib import Path

import pytest

from nexusnotify.errors import InvalidArgument
from nexusnotify.security.authority import new_secret
from nexusnotify_tools.settings import values
from nexusnotify_tools.settings.loading import load, variable_warnings
from nexusnotify_tools.settings.table import SETTINGS, CommandSettings

SECRET, OTHER_SECRET = new_secret(), new_secret()
CLEAN = """\
# Büro
join = ["tcp://127.0.0.1:8101"]
mdns = false
max_ttl = 2
memory_bytes = 268435456
retention = 90
"""
MEANT = CommandSettings(
    join=("tcp://127.0.0.1:8101",), mdns=False, max_ttl=2, memory_bytes=2**28, retention=90
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch) -> None:
    monkeypatch.chdir(tmp_path)


def loaded(file: str | bytes = "", flags=None, **variables: str) -> CommandSettings:
    Path("node.toml").write_bytes(file.encode() if isinstance(file, str) else file)
    named = {f"NEXUSNOTIFY_{name.upper()}": text for name, text in variables.items()}
    return load(flags or {}, named, "node.toml").settings


def test_flags_beat_variables_which_beat_the_file() -> None:
    flags = {"max_ttl": "0", "discovery": False, "join": (), "mdns": None}
    settings = loaded(CLEAN, flags, max_ttl="5", discovery="true", retention="2m", cluster="")
    assert settings == replace(MEANT, max_ttl=0, discovery=False, retention=120)


def test_the_command_discovers_by_default() -> None:
    assert loaded().discovery


def test_variables_may_hold_lists_quotes_and_the_name_of_the_file() -> None:
    Path("other.toml").write_text(CLEAN, "utf-8")
    variables = {
        "NEXUSNOTIFY_CONFIG": "other.toml",
        "NEXUSNOTIFY_JOIN": "tcp://a:1, tcp://b:2",
        "NEXUSNOTIFY_CLUSTER": '"lab"\r',
    }
    expected = replace(MEANT, join=("tcp://a:1", "tcp://b:2"), cluster="lab")
    assert load({}, variables, None).settings == expected


SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "dashes": CLEAN.replace("_", "-"),
    "case": CLEAN.replace("max_ttl", "Max_TTL").replace("false", "False"),
    "units": CLEAN.replace("268435456", '"256MiB"').replace("= 90", '= "1m30s"'),
    "no quotes": CLEAN.replace("268435456", "256 MiB").replace("= 90", "= 90s  # a note"),
    "all quoted": re.sub(r"= (\w+)", r'= "\1"', CLEAN),
    "one url": CLEAN.replace("[", "").replace("]", ""),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_alike_however_it_was_saved(form: str) -> None:
    assert loaded(SAVED[form]) == MEANT


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("retension = 5", "'retension' is no setting; did you mean retention?"),
        ("NEXUSNOTIFY_LEASE = 5", "did you mean lease?"),
        ("[node]", "is a table"),
        ("lease = 0", "from 0.1 to 3600"),
        ("lease = '1,5s'", "not a length of time"),
        ("lease = true", "cannot be true or false"),
        ("cluster = ['a', 'b']", "cannot be a list"),
        ("cluster = 'B\udcfcro'", "not valid UTF-8"),
        ("advertise = 'a:1'", "no scheme"),
        ("listen = 'tcp://0.0.0.0:1'", "give a secret"),
        ("log_level = 'loud'", "give debug or info"),
        ("max_ttl = 3", "given twice"),
        ("MAX-TTL = 3", "given at node.toml:4 too"),
        ("cluster = 'lab", "not valid TOML"),
        (r'secret_file = "C:\keys"', "single quotes"),
        ("secret_file = 'absent'", "cannot read the secret file"),
    ],
)
def test_an_error_in_the_file_names_the_line_and_the_rule(line: str, message: str) -> None:
    with pytest.raises(InvalidArgument, match=rf"^node\.toml:7: .*{re.escape(message)}"):
        loaded(f"{CLEAN}{line}\n".encode("utf-8", "surrogateescape"))


def test_an_error_names_its_flag_or_variable() -> None:
    with pytest.raises(InvalidArgument, match=r"^--max-ttl: .*from 0 to 255"):
        loaded(flags={"max_ttl": "256"})
    with pytest.raises(InvalidArgument, match=r"^NEXUSNOTIFY_MDNS: 'maybe' is neither"):
        loaded(mdns="maybe")


def test_only_unknown_variables_are_warned_of() -> None:
    names = ("NODE", "TOKEN", "SECRET_FILE", "CONFIG", "CLUSTRE", "SERVICE_PORT_8100_TCP")
    assert variable_warnings(["PATH", *(f"NEXUSNOTIFY_{name}" for name in names)]) == [
        "NEXUSNOTIFY_CLUSTRE is ignored: it is no setting; did you mean NEXUSNOTIFY_CLUSTER?",
        "NEXUSNOTIFY_SERVICE_PORT_8100_TCP is ignored: it is no setting",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_file_is_found_beside_the_file_that_names_it(encoding: str) -> None:
    Path("etc").mkdir()
    Path("etc/key").write_bytes(f"{SECRET}\r\n".encode(encoding))
    Path("etc/node.toml").write_text("secret_file = 'key'")
    assert load({}, {}, "etc/node.toml").settings.secret == SECRET


def test_the_secret_and_its_file_are_one_setting() -> None:
    Path("key").write_text(SECRET)
    assert loaded("secret_file = 'absent'", secret=SECRET).secret == SECRET
    assert loaded(flags={"secret_file": "key"}, secret=OTHER_SECRET).secret == SECRET
    assert loaded(secret=OTHER_SECRET, secret_file="key").secret == OTHER_SECRET


def test_several_secrets_are_kept_in_order_and_out_of_the_repr() -> None:
    settings = loaded(f"secret = ['{SECRET}', '{OTHER_SECRET}']")
    assert settings.secret.split() == [SECRET, OTHER_SECRET]
    assert SECRET not in repr(settings)


@pytest.mark.parametrize(
    "line",
    [
        "secret = '{cut}'",
        "secret = '{whole}",
        "secret = [['{whole}']]",
        "secert = '{whole}'",
        "secret_file = '{whole}'",
        "join = '{whole}'",
        "'{whole}' = 1",
        "['{whole}']\n['{whole}']",
        "{whole}",
    ],
)
def test_no_error_shows_a_secret(line: str) -> None:
    with pytest.raises(InvalidArgument, match=r"^node\.toml:") as caught:
        loaded(line.format(whole=SECRET, cut=SECRET[:-3]))
    assert SECRET[10:30] not in "".join(traceback.format_exception(caught.value))


def test_the_table_in_the_docs_is_that_of_the_settings() -> None:
    rows = []
    for key, setting in SETTINGS.items():
        flag = f"`{setting.flag} {setting.kind.placeholder}`" if setting.flag else ""
        if setting.kind is values.SWITCH:
            flag = f"`{setting.flag}`, `--no-{setting.flag[2:]}`"
        default = setting.kind.show(setting.default)
        cells = (f"`{key}`", flag, f"`{setting.variable}`", default and f"`{default}`")
        rows.append(f"| {' | '.join(cells)} | {setting.help} |".replace("|  |", "| |"))
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    table = "|---|---|---|---|---|\n" + "\n".join(rows) + "\n\n"
    assert table in page, f"the table should be:\n{table}"


def test_the_disk_is_set_by_key_variable_or_flag() -> None:
    file = "data_dir = 'kept'\ndisk_bytes = '1GiB'\ncopies = 2\ndisk = false"
    meant = CommandSettings(data_dir="kept", disk_bytes=2**30, copies=2, disk=False)
    assert loaded(file) == loaded(data_dir="kept", disk_bytes="1GiB", copies="2", disk="0") == meant
    assert loaded(file, {"copies": "3", "disk": True}) == replace(meant, copies=3, disk=True)
    with pytest.raises(InvalidArgument, match="copies is 2, but there is no disk"):
        loaded("copies = 2", {"disk": False})


def test_a_data_folder_is_found_beside_the_file_that_names_it() -> None:
    Path("etc").mkdir()
    Path("etc/node.toml").write_text("data_dir = 'kept'")
    assert Path(load({}, {}, "etc/node.toml").settings.data_dir) == Path("etc/kept")
