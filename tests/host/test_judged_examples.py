"""Reading preferences and labelled texts, in the shapes that people have."""

import json

import pytest

import tablm
from tests.host.data_files import as_csv, as_parquet
from tests.host.test_examples import read
from tests.oracles.template_cases import message

ASKED, GOOD, BAD = message("user", "Q"), message("assistant", "yes"), message("assistant", "no")
PREFERENCES = {
    "trl": {"prompt": "Q", "chosen": "yes", "rejected": "no"},
    "trl chat": {"prompt": [ASKED], "chosen": [GOOD], "rejected": [BAD]},
    "implicit prompt": {"chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
    "ultrafeedback": {"prompt": "Q", "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
    "orca": {"system": "", "question": "Q", "chosen": "yes", "rejected": "no"},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "Q"}],
        "chosen": {"from": "gpt", "value": "yes"},
        "rejected": {"from": "gpt", "value": "no"},
    },
}
FILES = {"json": json.dumps, "csv": as_csv, "parquet": as_parquet}


def halves(examples):
    return [examples.preview(0, rejected=rejected) for rejected in (False, True)]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("shape", PREFERENCES)
def test_preferences(shape, file):
    examples = read(FILES[file]([PREFERENCES[shape]]), method="dpo")
    prompt = ("<|im_start|>user:Q<|im_end|><|im_start|>assistant:", False)
    assert halves(examples) == [[prompt, (f"{reply}<|im_end|>", True)] for reply in ("yes", "no")]
    assert examples.warnings == []
    assert read(examples.as_jsonl(), method="dpo").fingerprint == examples.fingerprint


def test_replies_that_both_halves_share_are_only_read():
    before = [ASKED, message("assistant", "earlier"), ASKED]
    examples = read([{"chosen": [*before, GOOD], "rejected": [*before, BAD]}], method="dpo")
    learned = [[text for text, is_learned in half if is_learned] for half in halves(examples)]
    assert learned == [["yes<|im_end|>"], ["no<|im_end|>"]]
    assert read(examples.as_jsonl(), method="dpo").fingerprint == examples.fingerprint


@pytest.mark.parametrize(
    ("method", "row", "cause"),
    [
        ("dpo", {"prompt": "Q", "completion": "A"}, 'has no "chosen"'),
        ("dpo", {"chosen": "yes", "rejected": "no"}, "but no prompt"),
        ("dpo", {"chosen": [ASKED, GOOD], "rejected": [message("user", "R"), BAD]}, "one prompt"),
        ("dpo", {"prompt": "Q", "chosen": "same", "rejected": "same"}, "replies are the same"),
        ("sft", PREFERENCES["trl"], 'choose the method "dpo"'),
        ("classify", {"review": "fine", "label": 1}, 'has no "text"'),
        ("classify", {"text": "fine", "label": [1, 2]}, "should be some text"),
    ],
)
def test_a_wrong_row_is_named(method, row, cause):
    with pytest.raises(tablm.FormatError, match=f"item 0.*{cause}"):
        read([row], method=method)


@pytest.mark.filterwarnings("ignore")
def test_labels_as_spreadsheets_and_pandas_write_them():
    file = "Review;Stars\na;10\nb;2.0\nc; 2\nd;\ne;Bad\nf;bad.\n"
    examples = read(file, method="classify", columns={"text": "review", "label": "stars"})
    assert [*examples.labels.items()] == [("Bad", 1), ("bad.", 1), ("2", 2), ("10", 1)]
    assert ["line 5" in examples.warnings[0], "'Bad', 'bad.'" in examples.warnings[1]] == [True] * 2
    assert read(examples.as_jsonl(), method="classify").fingerprint == examples.fingerprint


def test_false_and_zero_are_labels_too():
    rows = [{"text": "a", "label": False}, {"text": "b", "label": 0}]
    assert [*read(rows, method="classify").labels] == ["false", "0"]
