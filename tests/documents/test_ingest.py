import io
import os
import random
import subprocess
import sys
import uuid
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mempage.documents.chunks import CHUNK_TOKENS, chunks
from mempage.documents.files import decode
from mempage.errors import InputError
from mempage.language.tokens import estimate
from tests.support.documents import pdf, word
from tests.support.embeddings import WordEmbeddings

needs_posix = pytest.mark.skipif(os.name != "posix", reason="links, pipes and file names as on POSIX")
WORDS = ["river", "stone", "lamp", "garden", "orbit", "violin", "harbour", "maple", "cloud", "ticket"]


def sentences(count, seed=0):
    dice = random.Random(seed)
    return [f"The {' '.join(dice.choices(WORDS, k=dice.randint(6, 20)))} ends." for _ in range(count)]


def long_paragraphs(count):
    """Each fills a passage by itself."""
    return [f"Part {number} " + "says much more " * 35 + "and ends." for number in range(count)]


def stored(memory):
    return memory.archival.search(limit=10_000)


def texts(memory):
    return sorted(passage.text for passage in stored(memory))


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path.resolve() / "docs").mkdir()
    return folder


@pytest.fixture
def read(memory, docs):
    def ingest(name, content):
        (docs / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert memory.archival.ingest(docs / name).failed == {}
        return "\n\n".join(texts(memory))

    return ingest


def test_a_folder_of_every_format_is_found_with_its_sources(memory, docs):
    (docs / "sub").mkdir()
    files = {
        "walrus": ("a.txt", b"The walrus naps."),
        "otter": ("sub/b.MD", b"# Zoo\n\nThe otter dives."),
        "heron": ("c.html", b"<p>The heron waits."),
        "lynx": ("d.pdf", pdf("Nothing here.", "", "The lynx hunts.")),
        "bison": ("e.docx", word(lambda document: document.add_paragraph("The bison grazes."))),
        "gecko": ("f.csv", b"animal,legs\ngecko,4\n"),
        "tapir": ("g.jsonl", b'{"animal": "tapir"}\n'),
    }
    for name, content in files.values():
        (docs / name).write_bytes(content)
    report = memory.archival.ingest(docs, tags=["zoo"])
    assert (report.files, report.added, report.failed) == (7, 8, {})
    for animal, (name, _) in files.items():
        hit = memory.archival.search(animal)[0]
        assert (hit.source, hit.page, hit.tags) == (str(docs / name), 3 if animal == "lynx" else None, ("zoo",))


def test_a_pdf_that_only_restricts_editing_is_read(read):
    assert read("open.pdf", pdf("Anyone may read this.", password="")) == "Anyone may read this."


def test_a_csv_cell_may_be_a_whole_document(read):
    assert "needle" in read("t.csv", "id,body\n1," + "hay " * 40_000 + "needle\n")


UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["café", "Müller", "Größe", "ação", "¿Qué año?", "It’s 5 € – “fine”…", "Il a fait 20 °C à Noël, cette année."]
CHINESE = ["你好", "我", "用Python写", "会议改到周五下午三点。", "張三在臺北，電話是 555。"]


@pytest.mark.parametrize("text", WESTERN + CHINESE)
def test_short_files_read_alike_in_every_encoding(text):
    for encoding in [*UNICODE, "cp1252" if text in WESTERN else "gb18030"]:
        assert decode(f"{text}\r\nend\r\n".encode(encoding)) == f"{text}\nend\n", encoding


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("회의는 금요일 오후로 변경되었습니다.", "cp949"),
        ("会議は金曜日に変更されました。", "cp932"),
        ("会議は金曜日に変更されました。", "euc_jp"),
        ("Встреча перенесена на пятницу.", "cp1251"),
    ],
)
def test_other_encodings_are_not_taken_for_chinese(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_saving_in_another_encoding_changes_no_passage(memory, docs):
    text = "# Café\n\nZoë’s rent is 900 €.\nIt is due on Friday.\n"
    for encoding in [*UNICODE, "cp1252"]:
        (docs / f"{encoding}.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert memory.archival.ingest(docs).files == 7
    assert texts(memory) == [text.strip()]


def test_a_stray_zero_byte_does_not_make_a_file_utf_16(read):
    assert read("a.txt", "Zoë\0 keeps bees in Málaga..") == "Zoë\ufffd keeps bees in Málaga.."


def test_a_page_is_read_in_the_encoding_it_declares(read):
    assert read("p.html", '<meta charset="iso-8859-2"><p>Łódź'.encode("iso-8859-2")) == "Łódź"


@pytest.mark.parametrize(
    "text",
    [
        " ".join(sentences(200)),
        "".join(f"第{n}次会议讨论了明年的预算和人员安排。" for n in range(300)),
        "".join(chr(0x4E00 + n) for n in range(3000)),
        "\n".join(f"{uuid.UUID(int=n * 7**40 % 2**128)}: {uuid.UUID(int=n * 3**70 % 2**128)}" for n in range(200)),
        random.Random(0).randbytes(4000).hex(),
    ],
    ids=["english", "chinese", "unpunctuated", "uuids", "one word"],
)
def test_chunks_fit_and_lose_nothing(text):
    found = [chunk for _, chunk in chunks([text], estimate)]
    assert max(map(estimate, found)) <= CHUNK_TOKENS * 1.05
    assert sum(map(estimate, found)) / len(found) > CHUNK_TOKENS / 2
    assert "".join("".join(found).split()) == "".join(text.split())


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["\n", "\n\n", "# ", " " * 900, ". ", "。", "word ", "字" * 70, "x" * 700, "- "])))
def test_chunks_of_any_text_join_to_give_it(parts):
    text = "".join(parts)
    found = [chunk for _, chunk in chunks([text], estimate)]
    assert all(0 < len(chunk) <= 1600 for chunk in found)
    assert "".join("".join(found).split()) == "".join(text.split())


def test_the_encoding_can_be_named(memory, docs):
    (docs / "a.txt").write_bytes("ÉTÉ".encode("cp850"))
    assert "not in utf-8" in memory.archival.ingest(docs, encoding="utf-8").failed[str(docs / "a.txt")]
    memory.archival.ingest(docs)
    memory.archival.ingest(docs, encoding="cp850")
    assert texts(memory) == ["ÉTÉ"]
    with pytest.raises(InputError, match="no encoding 'hex'"):
        memory.archival.ingest(docs, encoding="hex")


def test_what_gave_no_text_is_named(memory, docs):
    (docs / "a.pdf").write_bytes(pdf("", "Words.", ""))
    (docs / "b.txt").write_text(" \n")
    (docs / "c.txt").write_text("More words.")
    report = memory.archival.ingest(docs)
    assert report.no_text == {str(docs / "a.pdf"): "page 1, page 3", str(docs / "b.txt"): "the whole file"}


@pytest.mark.parametrize("gap", ["\n\n", "\n", " "])
def test_an_edit_embeds_only_its_surroundings(make_memory, docs, gap):
    memory = make_memory(embeddings=(embeddings := WordEmbeddings()))
    lines = sentences(700)
    (docs / "a.txt").write_text(gap.join(["The code is quartz.", *lines]))
    assert memory.archival.ingest(docs).added > 80
    embeddings.embedded.clear()
    (docs / "a.txt").write_text(gap.join([*sentences(2, seed=1), "The code is basalt.", *lines]))
    report = memory.archival.ingest(docs)
    assert 1 <= report.removed <= 3
    assert report.added == len(embeddings.embedded) <= 4
    assert "basalt" in str(texts(memory))
    assert "quartz" not in str(texts(memory))


def test_a_second_run_does_nothing_until_the_tags_change(make_memory, docs, monkeypatch):
    memory = make_memory(embeddings=(embeddings := WordEmbeddings()))
    (docs / "a.txt").write_text("Same as ever.")
    memory.archival.ingest(docs)
    monkeypatch.chdir(docs)
    report = memory.archival.ingest("a.txt")
    assert (report.files, report.unchanged, report.added) == (1, 1, 0)
    assert memory.archival.ingest(docs, tags=["old"]).added == 0
    assert stored(memory)[0].tags == ("old",)
    assert embeddings.embedded == ["Same as ever."]


def test_a_passage_stays_while_a_file_or_a_note_says_it(memory, docs):
    for name, text in {"a.txt": "Twice.", "b.txt": "Twice.", "c.txt": "Noted."}.items():
        (docs / name).write_text(text)
    memory.archival.add("Noted.")
    assert memory.archival.ingest(docs).added == 1
    (docs / "a.txt").unlink()
    (docs / "c.txt").write_text("")
    assert memory.archival.ingest(docs).removed == 0
    assert {p.text: p.source for p in stored(memory)} == {"Twice.": str(docs / "b.txt"), "Noted.": None}
    (docs / "b.txt").unlink()
    assert memory.archival.ingest(docs).removed == 1
    assert texts(memory) == ["Noted."]


def test_a_moved_file_keeps_its_passages_and_other_folders_are_left_alone(memory, docs):
    (other := docs.with_name("docs2")).mkdir()
    (other / "x.txt").write_text("Elsewhere.")
    (docs / "a.txt").write_text("On the move.")
    memory.archival.ingest(other)
    memory.archival.ingest(docs)
    before = memory.archival.search("move")[0]
    (other / "x.txt").unlink()
    (docs / "a.txt").rename(docs / "b.txt")
    report = memory.archival.ingest(docs)
    assert (report.added, report.removed, memory.archival.count()) == (0, 0, 2)
    assert memory.archival.get(before.id).source == str(docs / "b.txt")


class StopsAfter(WordEmbeddings):
    def __init__(self, batches, error=KeyboardInterrupt):
        super().__init__()
        self.batches, self.error = batches, error

    def embed_documents(self, texts):
        self.batches -= 1
        if self.batches == -1:
            raise self.error
        return super().embed_documents(texts)


def test_an_interrupted_run_resumes(make_memory, docs):
    memory = make_memory(embeddings=(embeddings := StopsAfter(1)))
    (docs / "a.txt").write_text("\n\n".join(long_paragraphs(600)))
    with pytest.raises(KeyboardInterrupt):
        memory.archival.ingest(docs)
    assert 0 < (kept := memory.archival.count()) < 600
    assert memory.archival.ingest(docs).added == 600 - kept
    assert sorted(embeddings.embedded) == texts(memory) == sorted(long_paragraphs(600))


def test_a_file_put_back_after_a_failed_run_loses_the_half_that_was_stored(make_memory, docs):
    memory = make_memory(embeddings=StopsAfter(2, KeyboardInterrupt))
    (docs / "a.txt").write_text("The original.")
    memory.archival.ingest(docs)
    (docs / "a.txt").write_text("\n\n".join(long_paragraphs(600)))
    with pytest.raises(KeyboardInterrupt):
        memory.archival.ingest(docs)
    (docs / "a.txt").write_text("The original.")
    memory.archival.ingest(docs)
    assert texts(memory) == ["The original."]


def zip_bomb():
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as member,
    ):
        for _ in range(101):
            member.write(bytes(1_000_000))
    return buffer.getvalue()


def test_bad_files_are_named_with_their_cause_and_the_rest_go_on(memory, docs):
    bad = {
        "scan.pdf": (pdf("", ""), "scanned"),
        "locked.pdf": (pdf("Secret.", password="sesame"), "encrypted"),
        "cut.pdf": (pdf("Some text.")[:200], "broken"),
        "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(500), "encrypted"),
        "cut.docx": (word(lambda _: None)[:3000], "broken"),
        "bomb.docx": (zip_bomb(), "unpacks to 101 MB"),
        "cut.jsonl": (b'{"a": 1}\n{"a": \n', "cut short"),
        "typo.jsonl": (b'{"a": 1}\n{a: 2}\n', "Line 2"),
        "deep.json": (b"[" * 100_000, "nested"),
        "noise.txt": (random.Random(0).randbytes(5000), "binary"),
        "photo.png": (b"\x89PNG", "not supported"),
        "huge.txt": (b"", "too large"),
    }
    for name, (content, _) in bad.items():
        (docs / name).write_bytes(content)
    os.truncate(docs / "huge.txt", 201_000_000)
    (docs / "z.txt").write_text("Still read.")
    report = memory.archival.ingest(docs)
    assert (report.files, len(report.failed), texts(memory)) == (1, len(bad), ["Still read."])
    for name, (_, cause) in bad.items():
        assert cause in report.failed[str(docs / name)]


def test_a_file_that_now_fails_keeps_its_passages(memory, docs):
    (docs / "a.pdf").write_bytes(pdf("Worth keeping."))
    memory.archival.ingest(docs)
    (docs / "a.pdf").write_bytes(b"half a download")
    assert list(memory.archival.ingest(docs).failed) == [str(docs / "a.pdf")]
    assert texts(memory) == ["Worth keeping."]


def test_other_text_files_are_read_only_when_named(memory, docs):
    (docs / "server.pem").write_text("private")
    assert "own path" in memory.archival.ingest(docs).failed[str(docs / "server.pem")]
    assert memory.archival.ingest(docs / "server.pem").added == 1


def test_hidden_files_and_the_data_folder_are_passed_over(make_memory, docs):
    memory = make_memory(data_dir=docs / "data")
    (docs / ".git").mkdir()
    for name in (".git/a.txt", ".notes.txt", "~$draft.docx", "seen.txt"):
        (docs / name).write_text(name)
    assert memory.archival.ingest(docs).failed == {}
    assert texts(memory) == ["seen.txt"]


@needs_posix
def test_links_are_followed_once_and_pipes_never_opened(memory, docs):
    (outside := docs.with_name("outside")).mkdir()
    (outside / "linked.txt").write_text("Linked.")
    (docs.parent / "above.txt").write_text("Not asked for.")
    links = {"self": docs, "up": docs.parent, "out": outside, "out2": outside, "knot.txt": docs / "knot.txt"}
    for name, target in links.items():
        (docs / name).symlink_to(target)
    (outside / "back").symlink_to(docs)
    os.mkfifo(docs / "pipe.txt")
    report = memory.archival.ingest(docs)
    assert (report.files, texts(memory)) == (1, ["Linked."])
    assert set(report.failed) == {str(docs / "knot.txt"), str(docs / "pipe.txt")}


@pytest.mark.parametrize("path", ["missing", "", "a\0b", None])
def test_a_path_that_is_not_there_is_an_error(memory, path):
    with pytest.raises(InputError, match=r"no file or folder|not a path"):
        memory.archival.ingest(path)


def test_into_a_shared_archive(make_memory, docs):
    ada, bo = make_memory("ada"), make_memory("bo")
    ada.archival.attach("team")
    bo.archival.attach("team", read_only=True)
    (docs / "a.txt").write_text("For everyone.")
    ada.archival.ingest(docs, shared="team")
    assert texts(bo) == ["For everyone."]


def test_the_progress_bar_shows_when_asked(memory, docs, capsys):
    (docs / "a.txt").write_text("One.")
    memory.archival.ingest(docs)
    assert capsys.readouterr() == ("", "")
    (docs / "b.txt").write_text("Two.")
    memory.archival.ingest(docs, progress=True)
    assert "100% 1 new passage" in capsys.readouterr().err


def test_parsers_load_only_when_a_file_needs_them():
    code = "import sys, mempage.documents.ingest; sys.exit(bool({'lxml', 'openpyxl', 'pypdfium2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
