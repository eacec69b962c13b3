import pytest

from mempage.language.sentences import is_question, sentences


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Okafor charges 3.5 percent.", "See x.org/a?b=1 for more!", "Really?!"],
        ['She said "go home."', "So did I.", "We left"],
        ["1. Ask J. K. Lee, e.g. by post.", "I am 30.", "ok"],
        ["मैं दिल्ली में हूँ।", "أين تسكن؟", "Я дома."],
    ],
)
def test_sentences_are_the_text_cut_at_their_ends(parts):
    assert sentences(" ".join(parts)) == sentences("\r\n".join(parts)) == parts


def test_unspaced_scripts_need_no_space():
    assert sentences("他说：「走吧。」你呢?好!") == ["他说：「走吧。」", "你呢?", "好!"]


@pytest.mark.parametrize("piece", [".", "A. ", " ", "a.b", "?)"])
def test_a_long_run_loses_nothing(piece):
    text = piece * 50_000 + "x"
    assert "".join(sentences(text)).replace(" ", "") == text.replace(" ", "")


def test_questions():
    asking = [
        "¿Dónde vivo?",
        "أين تسكن؟",
        '"Why?!"',
        "where do i live",
        "你住在北京吗",
        "我叫什么名字",
        "明天去，好不好",
    ]
    telling = ["What a day.", "See x.org/a?b=1", "When I was ten, we moved", "我什么都吃", "did a marathon"]
    assert [text for text in asking + telling if is_question(text)] == asking
