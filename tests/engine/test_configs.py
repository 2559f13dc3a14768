import pytest

from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my config é.py"
    path.write_text("model = dict(width=8, root='data', size=(1, 2), stages=[8, 4, dict(a=1)])\n")
    return path


@pytest.mark.parametrize(
    ("option", "key", "value"),
    [
        ("model.width=1e-3", "width", 0.001),
        ("model.width=None", "width", None),
        ("model.root=/my photos/cats, dogs=é", "root", "/my photos/cats, dogs=é"),
        ("model.root='007'", "root", "007"),
        ("model.size=(3, 4)", "size", (3, 4)),
        ("model.size=3,4", "size", [3, 4]),
        ("model.new=[a,b]", "new", ["a", "b"]),
        ("model.new=['a b']", "new", ["a b"]),
        ("model.new=false", "new", False),
        ("model.stages.0=6", "stages", [6, 4, {"a": 1}]),
        ("model.stages.2.a=6", "stages", [8, 4, {"a": 6}]),
    ],
)
def test_options_as_typed(file, option, key, value):
    assert load_config(file, [option]).model[key] == value


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.width", "KEY=VALUE"),
        ("modle.width=3", "Did you mean model"),
        ("model.width=wide", "Give a number"),
        ("model.size=[1,2", "brackets"),
        ("model.width.x=1", "no such place"),
        ("model.stages.7=1", "no such place"),
        ("model.stages.7.a=1", "no such place"),
    ],
)
def test_bad_options(file, option, message):
    with pytest.raises(UserError, match=message):
        load_config(file, [option])


@pytest.mark.parametrize(
    ("text", "cause"), [("model = dict(", "SyntaxError"), ("_base_ = 'gone.py'", "gone.py")]
)
def test_a_broken_config_is_named(file, text, cause):
    file.write_text(text)
    with pytest.raises(UserError, match=f"my config é.py.*{cause}"):
        load_config(file)


def test_a_shipped_config_by_name():
    cfg = load_config("oacbm_mm::_base_/default_runtime.py", {"randomness.seed": 3})
    assert (cfg.default_scope, cfg.randomness.seed) == ("mmseg", 3)
