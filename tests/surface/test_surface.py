from tests.surface.surface import broken, promises, recorded


def test_no_flag_route_or_argument_is_removed_or_changed(store):
    assert broken(recorded(), promises(store)) == []


def test_an_addition_breaks_nothing_unless_old_callers_must_give_it():
    before = {"run: exists", "run: --top takes int", "run: --top=6"}
    assert not broken(before, before | {"run: --new takes text", "other: requires --out"})
    assert broken(before, before | {"run: requires --out"})
    assert broken(before, {"run: exists", "run: --top takes int", "run: --top=4"})
