"""The CPU time and memory of reading each format and of importing a history, at a usual size and at ten times that.

python -m benchmarks.reading [--only documents|history] [--rows N] [--megabytes N]
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pptx

from benchmarks.sentences import sentences
from mempage import Memory
from mempage.documents.chunks import chunks
from mempage.documents.readers import blocks_of, reader_for
from mempage.language.tokens import estimate
from tests.support.documents import odt, pdf, saved, shown, word, zipped


def documents(count):
    """Each format with `count` sentences, as paragraphs or as rows."""
    texts = [f"{n} {text}" for n, text in enumerate((sentences(2000) * (count // 2000 + 1))[:count])]
    pages = [texts[start : start + 40] for start in range(0, count, 40)]
    html = "".join(f"<h2>Part {n}</h2><p>{'<p>'.join(page)}" for n, page in enumerate(pages))
    (mail := EmailMessage()).set_content(html, subtype="html")

    def slides(deck):
        for page in pages:
            deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = "\n".join(page)

    def sheet(book):
        for row in [("id", "text"), *enumerate(texts)]:
            book.active.append(row)

    listing = '<p><item id="a" href="a.html"/><itemref idref="a"/></p>'
    return {
        "md": "\n\n".join(f"## Part {n}\n\n" + "\n\n".join(page) for n, page in enumerate(pages)),
        "html": html,
        "csv": "id,text\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(texts)),
        "json": json.dumps({"rows": [{"id": n, "text": text} for n, text in enumerate(texts)]}),
        "pdf": pdf(*(b"".join(shown(text, y=760 - 16 * at) for at, text in enumerate(page)) for page in pages)),
        "docx": word(lambda document: list(map(document.add_paragraph("").insert_paragraph_before, texts))),
        "xlsx": saved(openpyxl.Workbook(), sheet),
        "pptx": saved(pptx.Presentation(), slides),
        "odt": odt("".join(f"<text:p>{text}</text:p>" for text in texts)),
        "epub": zipped({"META-INF/container.xml": '<c><rootfile full-path="b"/></c>', "b": listing, "a.html": html}),
        "rtf": "{\\rtf1 " + "\\par ".join(texts) + "}",
        "eml": mail.as_bytes(),
    }


def write_history(path, megabytes):
    """As ChatGPT exports it, with conversations of 20 messages."""
    pool, number = sentences(5000), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            mapping = {}
            for at in range(20):
                start = (number * 20 + at) % 4900
                content = {"content_type": "text", "parts": [" ".join(pool[start : start + (3, 40)[at % 2]])]}
                message = {"author": {"role": ("user", "assistant")[at % 2]}, "content": content}
                message |= {"create_time": 1.7e9 + number * 100 + at, "metadata": {"request_id": "0" * 600}}
                mapping[f"{number}-{at}"] = {"parent": f"{number}-{at - 1}", "message": message}
            chat = {"title": f"Chat {number}", "id": str(number), "mapping": mapping, "current_node": f"{number}-19"}
            file.write("[,"[number > 0] + json.dumps(chat))
            number += 1
        file.write("]")


def read(path):
    return sum(1 for _ in chunks(blocks_of(reader_for(path, named=True), path.read_bytes()), estimate))


def load(path):
    with tempfile.TemporaryDirectory() as data, Memory(data_dir=data, embeddings="off") as memory:
        return memory.load(path, progress=False).messages


def measured(action, small, path):
    """What it made, its CPU seconds, and the peak megabytes before and after. `small` loads the libraries."""
    action(small)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    count = action(path)
    return count, time.process_time() - start, before / 1000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def compare(name, action, small, *paths):
    # A server's child starts small, whatever this process has grown to.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as fresh:
        usual, tenfold = (fresh.apply(measured, (action, small, path)) for path in paths)
    cells = "".join(f"{n:9,}{cpu:8.2f}{peak:6.0f}{peak - before:+6.0f}" for n, cpu, before, peak in (usual, tenfold))
    print(f"{name:8}{cells}{tenfold[1] / usual[1]:7.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["documents", "history"])
    parser.add_argument("--rows", type=int, default=4000, help="sentences in the usual document")
    parser.add_argument("--megabytes", type=int, default=50, help="of the usual history")
    options = parser.parse_args()
    print(f"{'':8}{'    items   CPU s    MB  grew' * 2}  ratio")
    with tempfile.TemporaryDirectory() as work:
        if options.only != "history":
            sizes = (40, options.rows, 10 * options.rows)
            for size in sizes:
                for ending, content in (files := documents(size)).items():
                    Path(work, f"{size}.{ending}").write_bytes(content.encode() if type(content) is str else content)
            for ending in files:
                compare(ending, read, *(Path(work, f"{size}.{ending}") for size in sizes))
        if options.only != "documents":
            sizes = (0.1, options.megabytes, 10 * options.megabytes)
            for size in sizes:
                write_history(Path(work, str(size)), size)
            compare("history", load, *(Path(work, str(size)) for size in sizes))


if __name__ == "__main__":
    main()
