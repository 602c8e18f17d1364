import contextlib
import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.tools.edits import EditError, apply_reply

SOURCE = """\
BLOCK = 64


def kernel(x):
    total = 0
    for item in x:
        total += item
    return total


class ModelNew:
    def forward(self, x):
        total = 0
        return kernel(x)
"""


def block(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def apply(reply, source=SOURCE):
    return apply_reply(reply, source, "class ModelNew")


@pytest.mark.parametrize(
    ("reply", "old", "new"),
    [
        (block("BLOCK = 64", "BLOCK = 128"), "= 64", "= 128"),
        (f"Why.\n```python\n{block('BLOCK = 64', 'BLOCK = 8')}```\nDone.", "= 64", "= 8"),
        (block("BLOCK = 64", "BLOCK = 8").replace("\n", "\r\n"), "= 64", "= 8"),
        (block("+= item", "-= item"), "+= item", "-= item"),
        (
            block("for item in x:\n    total += item", "if x:\n    total = sum(x)"),
            "for item in x:\n        total += item",
            "if x:\n        total = sum(x)",
        ),
        (
            block("def kernel(x):\n...\n    return total", "kernel = sum"),
            SOURCE[SOURCE.index("def kernel") : SOURCE.index("\n\n\nclass")],
            "kernel = sum",
        ),
        ("<<<<<<< SEARCH\nBLOCK = 64\n=======\n>>>>>>> REPLACE", "BLOCK = 64\n", ""),
        ("```diff\n@@ -90,7 +90,1 @@\n-BLOCK = 64\n+BLOCK = 2\n```\n- a note", "= 64", "= 2"),
        ("@@ ... @@\n-BLOCK = 64\n+BLOCK = 2\n\nThat is all.", "= 64", "= 2"),
    ],
)
def test_an_edit_changes_what_it_names_and_nothing_else(reply, old, new):
    assert apply(reply) == SOURCE.replace(old, new)


def test_a_whole_file_is_the_last_block_that_defines_the_model():
    reply = f"```python\nclass ModelNew: pass\n```\nBetter:\n```python\n{SOURCE}```\n```\nrun\n```"
    assert apply(reply, None) == SOURCE
    assert apply(SOURCE, None) == SOURCE


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (block("BLOCK = 64", "BLOCK = 1") + block("absent", "x"), "Edit 2 of 2.*not in the file"),
        (block("total = 0", "total = 1"), "2 times"),
        (block("", "x = 1"), "searches for nothing"),
        (block("BLOCK = 64", "BLOCK = 1") + "<<<<<<< SEARCH\n    return total\n====", "malformed"),
        (block("BLOCK = 64", "BLOCK = 1") + "x\n=======\ny\n>>>>>>> REPLACE", "malformed"),
        (block("BLOCK = 64", "a\n=======\nb"), "malformed"),
        (block("def kernel(x):\n...\n    return total", "def k(x):\n    ..."), "in full"),
        (block("def kernel(x):\n...\n    return none", "x"), "not in the file"),
        ("@@ -1 +1 @@\n-BLOCK = 64\n+BLOCK = 1\ndef kernel(x):\n-    total = 0", "starts with"),
        ("```python\nclass ModelNew:\n    def forw", "not closed"),
        ("I would change class ModelNew a little.", "neither edits nor"),
        ("", "neither edits nor"),
    ],
)
def test_a_reply_that_cannot_be_applied_in_full_is_refused(reply, message):
    with pytest.raises(EditError, match=message):
        apply(reply)


def test_edits_need_a_file():
    with pytest.raises(EditError, match="no file to edit"):
        apply(block("a", "b"), None)


# Few distinct lines, so that files are full of repeats; some look like diff syntax.
LINES = st.sampled_from(["a = 1", "    a = 1", "b = a", "", "-- x", "++ y", "    return a", "..."])
FILES = st.lists(LINES, min_size=1, max_size=12)


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@settings(max_examples=300)
@given(FILES, FILES, st.integers(0, 3))
def test_any_unified_diff_gives_the_file_it_was_made_from(before, after, context):
    diff = list(difflib.unified_diff(before, after, "a", "b", n=context, lineterm=""))
    if diff:
        assert apply("\n".join(diff), text(before)) == text(after)


@settings(max_examples=200)
@given(st.data())
def test_blocks_apply_all_together_or_not_at_all(data):
    before = [f"value_{index} = {index}" for index in range(12)]
    changes = data.draw(st.dictionaries(st.sampled_from(before), FILES, min_size=1))
    blocks = [block(old, "\n".join(new)) for old, new in changes.items()]
    after = [line for old in before for line in changes.get(old, [old])]
    assert apply("".join(blocks), text(before)) == text(after)

    whole = "".join(blocks)
    blocks.insert(data.draw(st.integers(0, len(blocks))), block("value_99 = 0", "x"))
    cut = whole[: whole.rindex(">>>>>>>") - data.draw(st.integers(0, 12))]
    for broken in ("".join(blocks), cut):
        with pytest.raises(EditError):
            apply(broken, text(before))


MARKS = ["<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE", "```", "```diff", "--- a", "+++ b", "@@"]
MARKS += ["@@ -1,2 +1 @@", "@@ -99 +0,0 @@", "-a = 1", "+b = 2", " a = 1", "\\ No newline", "\0"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(MARKS) | LINES, max_size=10), FILES)
def test_any_jumble_of_markers_is_applied_or_refused(reply, before):
    with contextlib.suppress(EditError):
        after = apply("\n".join(reply), text(before))
        assert not {*after.splitlines()} & {*MARKS[:3]}


def test_a_diff_beside_a_block_is_not_dropped():
    reply = "<<<<<<< SEARCH\na = 1\n=======\na = 5\n>>>>>>> REPLACE\n@@ -2 +2 @@\n-b = 2\n+b = 9\n"
    with pytest.raises(EditError, match="mixes"):
        apply_reply(reply, "a = 1\nb = 2\n", "class ModelNew")
