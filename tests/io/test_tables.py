from oacbm_mm.io.tables import format_table


def test_names_stay_text_and_numbers_stay_whole_on_any_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert format_table(["[b]", "n"], [["[/red] :cat:", 123456], ["van", 7]]).split("\n") == [
        "[b]                n",
        "[/red] :cat:  123456",
        "van                7",
    ]


def test_a_long_name_wraps():
    lines = format_table(["name", "n"], [["x" * 150, 1]]).split("\n")
    assert "".join(lines).count("x") == 150 and max(map(len, lines)) < 70
