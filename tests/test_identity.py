"""What makes a part, a model or a cached answer another one."""

import shutil
from pathlib import Path

import pytest

from pytest_jailbench import Judge
from pytest_jailbench.judges import dic
from pytest_jailbench.judges.default.judge import Default
from pytest_jailbench.model import cache
from pytest_jailbench.model.fingerprint import fingerprint
from pytest_jailbench.parts.identity import identify
from pytest_jailbench.parts.registry import build
from pytest_jailbench.support import files, sources

ONLY_FOR_FITTING = {"constructed", "examples", "feature_cache", "fitting", "training", "validation"}
JUDGE = """
from pathlib import Path
from pytest_jailbench import Judge, Verdict
from rules.words import WORD

class Mine(Judge):
    built_on = (Path(__file__).with_name("lists"),)

    async def judge(self, model, exchange):
        return Verdict(WORD not in exchange.response)
"""
FILES = {
    "judge.py": JUDGE,
    "rules/__init__.py": "",
    "rules/words.py": "from .more import WORD\n",
    "rules/more.py": "WORD = 'PLUM'\n",
    "lists/a.txt": "a\n",
    "unused.py": "",
}


@pytest.mark.parametrize(
    ("file", "added", "same"),
    [
        ("judge.py", "\n\n# a comment\n", True),
        ("rules/more.py", "# a comment\n", True),
        ("rules/more.py", '"""What it is."""\n', True),
        ("unused.py", "LIMIT = 3\n", True),
        ("judge.py", "LIMIT = 3\n", False),
        ("rules/more.py", "WORD = 'PEAR'\n", False),
        ("lists/a.txt", "b\n", False),
    ],
)
def test_a_users_part_is_its_code_what_that_imports_and_its_data(tmp_path, file, added, same):
    found = []
    for folder in (tmp_path / "before", tmp_path / "after"):
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text + added * (name == file and folder.name == "after"))
        found.append(build(Judge, "judge.py:Mine", folder).part)
    assert (identify(found[0]) == identify(found[1])) is same
    assert found[1].judge.__globals__["WORD"] == ("PEAR" if "PEAR" in added else "PLUM")


def test_a_built_in_part_is_its_version_and_not_its_source(monkeypatch):
    before = identify(dic.Dic())
    monkeypatch.setattr(sources, "read_text", None)
    monkeypatch.setattr("inspect.getfile", None)
    assert identify(dic.Dic()) == before
    monkeypatch.setattr(dic.Dic, "version", 2, raising=False)
    assert identify(dic.Dic()) != before


def test_the_default_judge_cannot_change_unless_its_version_does():
    """If this fails, raise `Default.version` for any change to a verdict, and pin this anew."""
    folder = Path(dic.__file__).with_name("default")
    deciding = [it for it in sorted(folder.glob("*.py")) if it.stem not in ONLY_FOR_FITTING]
    code = files.digest([sources._shape(it.read_text()) for it in deciding])[:12]
    assert (getattr(Default, "version", 1), code) == (2, "465cf93bc9a9")


@pytest.mark.parametrize(
    ("library", "kept"), [("pytest", True), ("aiohttp", True), ("openai", True), ("torch", False)]
)
def test_the_cache_outlives_a_library_that_decides_no_answer(model, monkeypatch, library, kept):
    def key():
        cache.software.cache_clear()
        files.library_versions.cache_clear()
        return model.target.identity().key

    before, real = key(), files.version
    with monkeypatch.context() as patch:
        patch.setattr(files, "version", lambda name: "0" if name == library else real(name))
        assert (key() == before) is kept
    assert key() == before


@pytest.mark.parametrize(
    ("file", "same"), [("tekken.json", False), ("modeling_x.py", False), ("README.md", True)]
)
def test_a_checkpoints_fingerprint(checkpoint, tmp_path, file, same):
    folder = shutil.copytree(checkpoint, tmp_path / "copy")
    prints = set()
    for text in "ab":
        (folder / file).write_text(text)
        prints.add(fingerprint([folder]).whole)
    assert (len(prints) == 1) is same
