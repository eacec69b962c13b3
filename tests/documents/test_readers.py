"""What each format's reader and the chunker make of a file."""

import io
import os
import subprocess
import sys
import zipfile
from datetime import date, datetime
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pptx
import pytest
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, RectangleObject, TextStringObject

from mempage.documents.blocks import Unread
from mempage.documents.chunks import CHUNK_TOKENS, chunks
from mempage.documents.notation import numeral
from mempage.documents.readers import blocks_of, reader_for
from mempage.errors import InputError
from mempage.language.tokens import estimate
from tests.support.documents import odt, pdf, saved, shown, word, zipped

OOXML = "http://schemas.openxmlformats.org"
PROSE = " ".join(f"Sentence number {n} tells of the harbour and its many boats." for n in range(80))


def blocks(ending, content):
    return blocks_of(
        reader_for(Path(f"a.{ending}"), named=False), content.encode() if type(content) is str else content
    )


def passages(ending, content):
    found = [text for _, text in chunks(blocks(ending, content), estimate)]
    assert all(estimate(text) <= CHUNK_TOKENS * 1.05 for text in found)
    return found


def lines(ending, content):
    return [line for text in passages(ending, content) for line in text.splitlines() if line]


def unread(ending, content):
    return [block.what for block in blocks(ending, content) if isinstance(block, Unread)]


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("md", f"# Ferry\n\n##\xa0Summer\n\nSun.\n\nWinter\n---\n\n```\n# no heading\n```\n\n{PROSE}"),
        ("rst", f"=====\nFerry\n=====\n\nSummer\n------\n\nSun.\n\nWinter\n------\n{PROSE}"),
        ("html", f"<h1>Ferry</h1><h2>Summer</h2>Sun.<h2>Winter</h2><p>{PROSE}"),
    ],
    ids=["md", "rst", "html"],
)
def test_each_passage_names_its_section(ending, text):
    first, *rest = passages(ending, text)
    assert first == "# Ferry\n\n## Summer\n\nSun."
    assert len(rest) > 3
    assert all(part.startswith("# Ferry\n\n## Winter\n\n") for part in rest)


def test_no_heading_is_lost():
    long = "A heading that goes on " * 20
    text = "\n".join(passages("md", f"# Empty\n\n# Outer\n\n## {long}\n\n{PROSE}\n\n# Last"))
    assert all(heading in text for heading in ("# Empty", "# Outer", long.strip(), "# Last"))


def test_each_part_of_a_table_names_its_columns():
    table = "| Landing | Fare |\n|--|--|\n" + "".join(f"| Pier {n} | {n}.10 |\n" for n in range(90))
    found = passages("md", f"## Fares\n\n{table}")
    assert [line for part in found for line in part.split("\n\n")[1:]] == [
        f"Landing: Pier {n}; Fare: {n}.10" for n in range(90)
    ]
    assert all(part.startswith("## Fares") for part in found)


def test_a_first_row_that_may_be_a_header_stands_above_each_part():
    found = passages("html", "<table><tr><td>Who<td>Where<td>When" + "<tr><td>Ada<td><td>at dawn" * 90)
    assert len(found) > 1
    assert all(part.startswith("Who | Where | When\nAda |  | at dawn") for part in found)


def test_each_part_of_a_long_row_names_its_row_and_column():
    *long, short = passages("csv", f"ticket,notes,status\nT-1,{PROSE},refunded\nT-2,Brief.,open\n")
    assert all(part.startswith(("ticket: T-1; notes: ", "ticket: T-1; status")) for part in long)
    assert long[-1].endswith("status: refunded")
    assert " ".join(long).count("harbour") == 80
    assert short == "ticket: T-2; notes: Brief.; status: open"


@pytest.mark.parametrize(
    "table",
    [
        'name,note\nAda,"tea, no milk"\nBo,juice\n',
        "name;note\r\n\r\nAda;tea, no milk\r\n;\r\nBo;juice",
        "name\tnote\t\nAda\ttea, no milk\t\nBo\tjuice\t\n",
        "sep=|\nname|note\nAda|tea, no milk\nBo|juice\n",
        'name, note\nAda, "tea,\nno milk"\nname, note\nBo, juice\n',
    ],
)
def test_csv_rows_carry_their_column_names(table):
    assert lines("csv", table) == ["name: Ada; note: tea, no milk", "name: Bo; note: juice"]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Guests,\nname,age\nAda,36", "Guests/name: Ada; age: 36"),
        (
            "Guests\nExported:,today\n\nname,age,town\nAda,36,Oslo",
            "Guests/Exported: today/name: Ada; age: 36; town: Oslo",
        ),
        (",,Figs,Pears\nHill,upper,4,9\nMill,lower,2,", "Hill; upper; Figs: 4; Pears: 9/Mill; lower; Figs: 2"),
        (",Figs\nHill,4", "Hill; Figs: 4"),
        (
            "Farm,2025,,2026,\n,Fig,Nut,Fig,Nut\nHill,1,2,3,4",
            "Farm: Hill; 2025 Fig: 1; 2025 Nut: 2; 2026 Fig: 3; 2026 Nut: 4",
        ),
        ("Farm,2025,2026\nHill,1,2", "Farm: Hill; 2025: 1; 2026: 2"),
        ("Farm,1/22/20,1/23/20\nHill,1,2", "Farm: Hill; 1/22/20: 1; 1/23/20: 2"),
        ("Ada,36,Oslo\nBo,7,Rome", "Ada | 36 | Oslo/Bo | 7 | Rome"),
        ("name,,town\nAda,x,Oslo\nBo,y,Rome", "name: Ada; x; town: Oslo/name: Bo; y; town: Rome"),
        ("name,age\nAda,36\n\nroom,seats\nHall,80", "name: Ada; age: 36/room: Hall; seats: 80"),
        ("Town,(All)\n\nCrop,Sum\nFig,3", "Town | (All)/Crop: Fig; Sum: 3"),
        ("Size,36,38,40\nBoots,9,2,5", "Size: Boots; 36: 9; 38: 2; 40: 5"),
        ("1,2,4\n8,5,4", "1 | 2 | 4/8 | 5 | 4"),
        ("name,fee\n,EUR\nAda,3", "name: Ada; fee (EUR): 3"),
        ("Figs,Nuts,,\n4,9,Hill,upper", "Figs: 4; Nuts: 9; Hill; upper"),
        ("```csv\nname,age\n\x1b[32mAda\x1b[0m,36\n```\n", "name: Ada; age: 36"),
        ("name,age,town\nAda,36,", "name: Ada; age: 36/Empty columns: town"),
        ("in EUR,,,2025\nItem,Q1,Q2,Q3\nRent,1,2,3", "in EUR 2025/Item: Rent; Q1: 1; Q2: 2; Q3: 3"),
        ("in EUR,,March,\nItem,A,B,C\nRent,1,2,3", "in EUR March/Item: Rent; A: 1; B: 2; C: 3"),
        (
            "Acme,,,Draft\nPeriod:,May,June\nItem,A,B,C\nRent,1,2,3",
            "Acme Draft/Period: May June/Item: Rent; A: 1; B: 2; C: 3",
        ),
        ("单位：元,,2025年3月\n姓名,部门,职位\n李,财务,经理", "单位：元 2025年3月/姓名: 李; 部门: 财务; 职位: 经理"),
        ("Unit,kg,m\nItem,Mass,Length\nOar,1,2", "Unit Item: Oar; kg Mass: 1; m Length: 2"),
        (
            ",Crops,,Stock,\nFarm,Fig,Nut,Cow,Pig\nHill,1,2,3,4",
            "Farm: Hill; Crops Fig: 1; Crops Nut: 2; Stock Cow: 3; Stock Pig: 4",
        ),
        (
            "Farm,Crops,,Stock,\n,Fig,Nut,Cow,Pig\nHill,1,2,3,4",
            "Farm: Hill; Crops Fig: 1; Crops Nut: 2; Stock Cow: 3; Stock Pig: 4",
        ),
        ("name,fee,age\nAda,n/a,n/a\nBo,3,4", "name: Ada; fee: n/a; age: n/a/name: Bo; fee: 3; age: 4"),
        (
            "Boxes,,,2026\n,Fig,Nut,,Oat\n\nHill,1,2,,3\n\nBoxes,,,2025\n,Fig,Nut,,Oat\n\nHill,4,5,,6",
            "Boxes 2026/Hill; Fig: 1; Nut: 2; Oat: 3/Boxes 2025/Hill; Fig: 4; Nut: 5; Oat: 6",
        ),
        ("Boxes,,,2026\nReport\n\n,Fig,Nut,Oat\nHill,1,2,3", "Boxes 2026/Report/Hill; Fig: 1; Nut: 2; Oat: 3"),
        ("in euros,March 2026\nItem,Cost\nRent,9", "in euros March 2026/Item: Rent; Cost: 9"),
        ("Budget,\n,kg\nItem,Mass\nOar,9", "Budget/kg/Item: Oar; Mass: 9"),
        ("单位：万元,2025年\n项目,金额\n房租,9", "单位：万元 2025年/项目: 房租; 金额: 9"),
        ("Stand,31.03.2026\nPosten,Betrag\nMiete,9", "Stand 31.03.2026/Posten: Miete; Betrag: 9"),
        (
            "From,2026-03-01,in,EUR\nItem,Town,A,B\nOar,Ayr,1,2",
            "From 2026-03-01 in EUR/Item: Oar; Town: Ayr; A: 1; B: 2",
        ),
        (",kg,EUR\nItem,Mass,Cost\nOar,1,2", "Item: Oar; kg Mass: 1; EUR Cost: 2"),
        ("Item,2025\nRent,N/A\nFood,3", "Item: Rent; 2025: N/A/Item: Food; 2025: 3"),
        ("Item,EUR\nRent,not known\nFood,3", "Item: Rent; EUR: not known/Item: Food; EUR: 3"),
        ("Field,Value\nName,Ada\nAge,36", "Field: Name; Value: Ada/Field: Age; Value: 36"),
        ("name,age", "name | age"),
        ("name\nAda", "name/Ada"),
    ],
)
def test_the_header_is_found_wherever_it_is(table, expected):
    assert "/".join(lines("csv", table)) == expected


def test_json_is_cut_between_records_at_any_depth():
    record = '{"name": "李雷", "home": {"city": "Oslo"}, "pets": ["cat", "dog"], "age": 0, "car": null}'
    assert passages("jsonl", record) == ["name: 李雷\nhome.city: Oslo\npets: cat, dog\nage: 0"]
    boats = ",".join(f'{{"name": "Boat {n}", "seats": {n}}}' for n in range(60))
    records = [r for part in passages("json", f'{{"port": "Ayr", "boats": [{boats}]}}') for r in part.split("\n\n")]
    assert records[1:] == [f"port: Ayr\nboats.name: Boat {n}\nboats.seats: {n}" for n in range(60)]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (
            "<title>Menu</title><style>p {color: red}</style><script>alert(1)</script><!-- hidden -->"
            "<h2>Soups &amp; <i>stews</i></h2><p>Le<b>ek</b>\n soup<br>daily<ul><li>hot<li>cold</ul><pre>a\n  b</pre>",
            "Menu/## Soups & stews/Leek soup/daily/- hot/- cold/a/  b",
        ),
        ("10<sup>6</sup> l of H<sub>2</sub>O, 2<sup>n+1</sup>, 1<sup>st</sup>", "10^6 l of H2O, 2^(n+1), 1st"),
        ("1<sup>1</sup>&frasl;<sub>2</sub> cups, 101<sub>2</sub>", "1 1/2 cups, 101_2"),
        ("<del>40</del><ins>25</ins> <i style='text-decoration: line-through'>Friday</i>", "~~40~~ 25 ~~Friday~~"),
        ("<style>.c1 {vertical-align: super}</style><p>10<span class='c0 c1'>6</span>", "10^6"),
        (
            "<math><msqrt><mfrac><mi>a</mi><mrow><mi>b</mi><mo>+</mo><mn>1</mn></mrow></mfrac></msqrt></math>",
            "√(a/(b+1))",
        ),
        (
            "<math><mfenced><mtable><mtr><mtd>1</mtd><mtd>2</mtd></mtr><mtr><mtd>3</mtd><mtd>4</mtd></mtr></mtable>"
            "</mfenced><mfrac linethickness=0><mi>n</mi><mi>k</mi></mfrac><mover><mi>x</mi><mo>^</mo></mover></math>",
            "(1, 2; 3, 4) n choose k x\u0302",
        ),
        ("<ol start=3><li><p>Plots<ol type=a><li>Let</ol><li value=7>Water</ol>", "3. Plots/a. Let/7. Water"),
        (
            "Plot <input value=C17><select><option>No<option selected>Yes</select><input type=checkbox checked>",
            "Plot C17 Yes [x]",
        ),
        (
            "<table><tr><th>Room<th>Mon<th>Tue<tr><td>Kiln<td><td>Tam"
            "<tr><td rowspan=2>Hall<td colspan=2>Ivo<tr><td>Lior",
            "Room: Kiln; Tue: Tam/Room: Hall; Mon: Ivo; Tue: Ivo/Room: Hall; Mon: Lior",
        ),
        (
            "<table><tr><th colspan=3>Crop<tr><th rowspan=2>Farm<th colspan=2>2025"
            "<tr><th>Fig<th>Nut<tr><td>Hill<td>1<td>2",
            "Crop/Farm: Hill; 2025 Fig: 1; 2025 Nut: 2",
        ),
        (
            "<table><tr><th>Item<th colspan=3>Use<tr><td>Oar<td colspan=3>Rowing<tr><td colspan=2>Mast<td colspan=2>No",
            "Item: Oar; Use: Rowing/Item: Mast; Use: Mast; Use: No",
        ),
        (
            "<table><tr><td colspan=4>Name<td colspan=5>Ada<tr><td>Tel<td colspan=4>12<td>Age<td colspan=3>36",
            "Name | Ada/Tel | 12 | Age | 36",
        ),
        (
            "<table><tr><td>Who<td>Mon<td>Tue<tr><td>Hall<td colspan=2>Ivo<tr><td colspan=2>Shut<td>Lior",
            "Who | Mon | Tue/Hall | Ivo | Ivo/Shut | Shut | Lior",
        ),
        (
            "<table><tr><td><td colspan=2>Bill<tr><td>No<td>Item<td>Fee<tr><td>1<td>Oar<td>9",
            "Bill/No: 1; Item: Oar; Fee: 9",
        ),
        ("<table><tr><th>Born<td>1961<tr><th>Died<td>2020</table>", "Born | 1961/Died | 2020"),
        ("<table><tr><td>Menu<td><h1>News</h1>Rain.</table>", "Menu/# News/Rain."),
        ("<div>" * 5000 + "bottom", "bottom"),
        (
            "<noscript>Turn on JavaScript.</noscript><p>Open daily from nine to five.<script></script>",
            "Open daily from nine to five.",
        ),
        ("班⻋停在⻄⻔，⼯资 ﬁ\xadnal", "班车停在西门，工资 final"),
    ],
    ids=lambda value: value[:20],
)
def test_html_reads_as_a_browser_shows_it(markup, expected):
    assert "/".join(lines("html", markup)) == expected


def test_a_page_that_is_only_a_script_says_so():
    with pytest.raises(InputError, match="needs JavaScript"):
        blocks(
            "html",
            "<title>Tides</title><noscript>Needs JavaScript.</noscript><div>Loading…</div><script src=a></script>",
        )


def test_numerals():
    numbers = [(14, "i"), (28, "A"), (10, "一"), (21, "一"), (105, "一"), (3, "01"), (2, "①")]
    assert [numeral(*number) for number in numbers] == ["xiv", "BB", "十", "二十一", "一百零五", "03", "②"]


def docx(body, strict=False, **parts):
    def space(kind, name):
        return f"http://purl.oclc.org/ooxml/{kind}/{name}" if strict else f"{OOXML}/{kind}/2006/{name}"

    def links(targets):
        base = space("officeDocument", "relationships")
        listed = "".join(f'<Relationship Id="{k}" Type="{base}/{k}" Target="{v}"/>' for k, v in targets.items())
        return f'<Relationships xmlns="{OOXML}/package/2006/relationships">{listed}</Relationships>'

    spaces = f'xmlns:w="{space("wordprocessingml", "main")}" xmlns:m="{space("officeDocument", "math")}"'
    return zipped(
        {
            "_rels/.rels": links({"officeDocument": "word/document.xml"}),
            "word/_rels/document.xml.rels": links({name: f"{name}.xml" for name in parts}),
            **{
                f"word/{name}.xml": f"<w:{name} {spaces}>{xml}</w:{name}>"
                for name, xml in (parts | {"document": f"<w:body>{body}</w:body>"}).items()
            },
        }
    )


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>"


def field(data):
    start = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
    return f'<w:r>{start}</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


@pytest.mark.parametrize("strict", [False, True])
def test_word_keeps_the_meaning_of_its_formatting(strict):
    x, three, four = (f"<m:r><m:t>{text}</m:t></m:r>" for text in "x34")
    paragraphs = [
        run("10")
        + run("1", up := '<w:vertAlign w:val="superscript"/>')
        + run("2", up)
        + run("!", '<w:strike w:val="0"/>'),
        run("40", "<w:strike/>") + run("25") + f"<w:del>{run('30')}</w:del><w:ins>{run(' net')}</w:ins>",
        run("1") + f"<m:oMath><m:f><m:num>{three}</m:num><m:den>{four}</m:den></m:f></m:oMath>",
        f"<m:oMath><m:rad><m:deg/><m:e><m:sSup><m:e>{x}</m:e><m:sup>{four}</m:sup></m:sSup></m:e></m:rad></m:oMath>",
        field("<w:checkBox><w:checked/></w:checkBox>") + run("Paid") + run("unseen", "<w:vanish/>"),
        field('<w:ddList><w:result w:val="1"/><w:listEntry w:val="No"/><w:listEntry w:val="Yes"/></w:ddList>'),
        f"<w:r><w:ruby><w:rt>{run('hàn')}</w:rt><w:rubyBase>{run('汉')}</w:rubyBase></w:ruby></w:r>",
        run("Cited") + '<w:r><w:footnoteReference w:id="5"/></w:r>',
    ]
    note = f'<w:footnote w:id="5"><w:p>{run("Source.")}</w:p></w:footnote>'
    file = docx("".join(f"<w:p>{p}</w:p>" for p in paragraphs), strict, footnotes=note)
    assert lines("docx", file) == "10^12!|~~40~~ 25 net|1 3/4|√(x^4)|[x] Paid|Yes|汉|Cited[1]|[1] Source.".split("|")


def test_word_lists_are_numbered_as_word_counts_them():
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for at, (kind, text) in enumerate([("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{id}"><w:abstractNumId w:val="0"/>{more}</w:num>' for id, more in ((1, ""), (2, restart))
    )
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{at}"/><w:numId w:val="{id}"/></w:numPr></w:pPr>{run("x")}</w:p>'
        for id, at in [(1, 0), (1, 1), (1, 2), (1, 2), (1, 0), (1, 1), (2, 0), (1, 0)]
    )
    expected = [f"{label} x" for label in "1. 1.1 (a) (b) 2. 2.1 1. 2.".split()]
    assert lines("docx", docx(body, numbering=numbering)) == expected


def test_word_numbers_skip_what_moved_away_and_follow_a_list_style():
    level = '<w:lvl w:ilvl="0"><w:start w:val="1"/><w:numFmt w:val="decimal"/><w:lvlText w:val="%1."/></w:lvl>'
    numbering = f"""<w:abstractNum w:abstractNumId="5"><w:styleLink w:val="Rules"/>{level}</w:abstractNum>
        <w:abstractNum w:abstractNumId="0"><w:numStyleLink w:val="Rules"/></w:abstractNum>
        <w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>"""
    items = [
        ("<w:sectPr/>", ""),
        ("", run("Pay")),
        ("<w:rPr><w:moveFrom/></w:rPr>", f"<w:moveFrom>{run('Go')}</w:moveFrom>"),
        ("", run("Go")),
    ]
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr>{look}</w:pPr>{text}</w:p>' for look, text in items
    )
    assert lines("docx", docx(body, numbering=numbering)) == ["1. Pay", "2. Go"]


def test_word_gives_drawn_text_drop_caps_and_symbols_once():
    box = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
    canvas = f"""<mc:AlternateContent xmlns:mc="{OOXML}/markup-compatibility/2006" xmlns:wpc="urn:canvas">
        <mc:Choice Requires="wpc"><w:drawing>{box}</w:drawing></mc:Choice>
        <mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent>"""
    label = f'<w:drawing><txSp xmlns="{OOXML}/drawingml/2006/main"><p><r><t>Label</t></r></p></txSp></w:drawing>'
    paragraphs = [
        f"<w:r>{canvas}</w:r>",
        f"<w:r>{label}</w:r>",
        '<w:pPr><w:framePr w:dropCap="drop"/></w:pPr>' + run("W", '<w:position w:val="-9"/>'),
        run("ater"),
        '<w:r><w:sym w:font="Symbol" w:char="F061"/><w:sym w:font="Symbol" w:char="F0A3"/></w:r>' + run("5"),
    ]
    assert lines("docx", docx("".join(f"<w:p>{p}</w:p>" for p in paragraphs))) == ["Boxed", "Label", "Water", "α≤5"]


def test_a_scan_under_a_letterhead_gives_the_letterhead_and_is_reported():
    def scan(**parts):
        file = zipfile.ZipFile(io.BytesIO(docx("<w:p/>", **parts)))
        return zipped({name: file.read(name) for name in file.namelist()} | {"word/media/scan.png": ""})

    headed = scan(header=f"<w:p>{run('Acme')}</w:p>")
    assert (lines("docx", headed), unread("docx", headed)) == (["Acme"], ["the pictures that make up its body"])
    with pytest.raises(InputError, match="OCR"):
        blocks("docx", scan())


def fill(table, rows):
    for down, row in enumerate(rows):
        for across, text in enumerate(row):
            table.cell(down, across).text = text


def test_word_styles_merged_cells_and_headers():
    def build(document):
        document.sections[0].header.paragraphs[0].text = "Acme"
        document.add_heading("Terms", 2)
        document.add_paragraph("Pay.", "List Number")
        table = document.add_table(3, 3)
        table.cell(1, 0).merge(table.cell(2, 0))
        table.cell(1, 1).merge(table.cell(1, 2))
        fill(table, [["Flat", "May", "June"], ["A", "900", "900"], ["A", "", "50"]])

    assert passages("docx", word(build)) == [
        "## Terms\n\n1. Pay.\n\nFlat: A; May: 900; June: 900\n\nFlat: A; June: 50",
        "Acme",
    ]


def test_a_first_row_is_a_header_only_where_word_marks_it():
    rows = [f"<w:tc><w:p>{run(a)}</w:p></w:tc><w:tc><w:p>{run(b)}</w:p></w:tc>" for a, b in ("Ab", "Cd")]
    for mark, expected in (("", ["A | b", "C | d"]), ("<w:trPr><w:tblHeader/></w:trPr>", ["A: C; b: d"])):
        assert lines("docx", docx(f"<w:tbl><w:tr>{mark}{rows[0]}</w:tr><w:tr>{rows[1]}</w:tr></w:tbl>")) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {
            f"{OOXML}/spreadsheetml/2006": "http://purl.oclc.org/ooxml/spreadsheetml",
            f"{OOXML}/officeDocument/2006": "http://purl.oclc.org/ooxml/officeDocument",
            't="n"><v>46279': 't="d"><v>2026-09-14',
        },
        {'<cellStyleXfs count="1"><xf ': '<cellStyleXfs><xf unheardOf="1" '},
        {"</sheetData>": '</sheetData><conditionalFormatting><cfRule operator="odd"/></conditionalFormatting>'},
    ],
    ids=["strict", "odd styles", "odd rule"],
)
def test_workbooks_of_other_programs(changes):
    rows = [["Farm", "Picked"], ["Hill", date(2026, 9, 14)]]
    file = zipfile.ZipFile(io.BytesIO(saved(openpyxl.Workbook(), lambda book: list(map(book.active.append, rows)))))
    parts = {name: file.read(name).decode() for name in file.namelist()} | {"__MACOSX/xl/._styles.xml": "\0"}
    for old, new in changes.items():
        assert old in "".join(parts.values())
        parts = {name: xml.replace(old, new) for name, xml in parts.items()}
    assert lines("xlsx", zipped(parts))[-1] == "Farm: Hill; Picked: 2026-09-14"


def test_a_workbook_shows_values_as_its_cells_do():
    def build(book):
        sheet = book.active
        for row in (["Farm", "Picked", "Share", "Rent", "Zip"], ["Hill", date(2026, 9, 14), 0.25, 4.5, 123]):
            sheet.append([None, *row])
        sheet.append([None, None, datetime(2026, 9, 1, 8, 30), None, "=1+1"])
        sheet.merge_cells("B2:B3")
        for place, form in {"D2": "0%", "E2": "[$€-407]#,##0.00", "F2": "00000"}.items():
            sheet[place].number_format = form
        book.create_sheet("Spare")

    file = saved(openpyxl.Workbook(), build)
    assert lines("xlsx", file) == [
        "# Sheet",
        "Farm: Hill; Picked: 2026-09-14; Share: 25%; Rent: €4.5; Zip: 00123",
        "Farm: Hill; Picked: 2026-09-01 08:30",
    ]
    assert unread("xlsx", file) == ["1 formula(s) on sheet 'Sheet' that were saved without a result", "sheet 'Spare'"]


def test_slides_keep_their_numbers_tables_charts_and_notes():
    def build(deck):
        first, _, third = (deck.slides.add_slide(deck.slide_layouts[at]) for at in (1, 6, 6))
        first.shapes.title.text, first.placeholders[1].text = "Prizes", "A kettle of 10"
        power = first.placeholders[1].text_frame.paragraphs[0].add_run()
        power.text, power.font._element.attrib["baseline"] = "3", "30000"
        first.notes_slide.notes_text_frame.text = "Polish it."
        fill(third.shapes.add_table(2, 2, 0, 0, 9, 9).table, [["Boat", "Crew"], ["Ivy", "Noor"]])
        data = CategoryChartData()
        data.categories = ["May", "June"]
        data.add_series("Wins", [3, 5])
        third.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)

    file = saved(pptx.Presentation(), build)
    assert list(chunks(blocks("pptx", file), estimate)) == [
        (1, "# Slide 1: Prizes\n\n- A kettle of 10^3\n\nNotes: Polish it."),
        (3, "# Slide 3\n\nBoat: Ivy; Crew: Noor\n\nMay; Wins: 3\n\nJune; Wins: 5"),
    ]
    assert unread("pptx", file) == ["slide 2"]


def test_a_charts_values_keep_their_places():
    def build(deck):
        gapped, scattered = CategoryChartData(), XyChartData()
        gapped.categories = ["May", "June"]
        gapped.add_series("Wins", [None, 5])
        gapped.add_series("Races", [2, 6])
        scattered.add_series("Speed").add_data_point(3, 12)
        for kind, data in ((XL_CHART_TYPE.LINE, gapped), (XL_CHART_TYPE.XY_SCATTER, scattered)):
            deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_chart(kind, 0, 0, 9, 9, data)

    expected = "# Slide 1/May; Races: 2/June; Wins: 5; Races: 6/# Slide 2/3; Speed: 12"
    assert "/".join(lines("pptx", saved(pptx.Presentation(), build))) == expected


def test_a_book_follows_its_spine():
    parts = {
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="o/b.opf"/></rootfiles></container>',
        "o/b.opf": '<package><title>Year</title><item id="a" href="a.xhtml"/><item id="s" href="t/s%201.xhtml"/>'
        '<itemref idref="s"/><itemref idref="a"/></package>',
        "o/a.xhtml": "<html><head><title/></head><body><h1>Autumn</h1><p>Rain.</p></body></html>",
        "o/t/s 1.xhtml": '<?xml version="1.0"?><html><body><h1>Spring</h1><p>Buds.</p></body></html>',
    }
    assert passages("epub", zipped(parts)) == ["Year\n\n# Spring\n\nBuds.", "Year\n\n# Autumn\n\nRain."]
    with pytest.raises(InputError, match="DRM"):
        blocks("epub", zipped(parts | {"META-INF/encryption.xml": '<e><CipherReference URI="o/a.xhtml"/></e>'}))


def test_opendocument_text():
    styles = """<style:style style:name="Up" style:family="text">
        <style:text-properties style:text-position="super 58%"/></style:style>
        <text:list-style style:name="L">
        <text:list-level-style-number text:level="1" style:num-format="1" style:num-suffix="."/>
        <text:list-level-style-number text:level="2" style:num-format="1" text:display-levels="2"/></text:list-style>
        <text:list-style style:name="Z"><text:list-level-style-number text:level="1" style:num-format="一, 二, 三, ..."
        style:num-prefix="第" style:num-suffix="条"/></text:list-style>"""
    a, b, c, x = (f"<table:table-cell><text:p>{text}</text:p></table:table-cell>" for text in "ABCx")
    body = f"""<text:h text:outline-level="2">Choir</text:h>
        <text:p>10<text:span text:style-name="Up">6</text:span><office:annotation><text:p>Sure?</text:p>
        </office:annotation><text:s/>notes</text:p>
        <text:list text:style-name="L"><text:list-item><text:p>Dues</text:p>
        <text:list><text:list-item><text:p>Pay</text:p></text:list-item></text:list></text:list-item></text:list>
        <text:list text:style-name="Z"><text:list-item><text:p>总则</text:p></text:list-item></text:list>
        <table:table><table:table-header-rows><table:table-row>{a}{b}{c}</table:table-row></table:table-header-rows>
        <table:table-row><table:table-cell table:number-columns-repeated="2"/>{x}</table:table-row></table:table>"""
    expected = "## Choir/10^6 notes/1. Dues/1.1 Pay/第一条 总则/C: x/Empty columns: A, B"
    assert "/".join(lines("odt", odt(body, styles))) == expected


def test_opendocument_keeps_index_titles_and_text_boxes_apart():
    def box(text):
        space = 'xmlns:draw="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"'
        return f"<draw:frame {space}><draw:text-box><text:p>{text}</text:p></draw:text-box></draw:frame>"

    body = f"""{box("On the page")}<text:table-of-content><text:index-body>
        <text:index-title><text:p xml:id="1">Contents</text:p></text:index-title><text:p>Choir 2</text:p>
        </text:index-body></text:table-of-content><text:h text:outline-level="1">{box("Aside")}Choir</text:h>"""
    assert lines("odt", odt(body)) == ["On the page", "Contents", "Choir 2", "Aside", "# Choir"]


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ('text:continue-numbering="true"', "1.2) c/2) d"),
        ('text:continue-list="first"', "1.2) c/2) d"),
        ("", "1.1) c/2) d"),
    ],
)
def test_an_opendocument_list_goes_on_after_a_break(link, expected):
    def listed(*items, marks=""):
        return f"<text:list {marks}>{''.join(f'<text:list-item>{item}</text:list-item>' for item in items)}</text:list>"

    levels = "".join(
        f'<text:list-level-style-number text:level="{n}" text:display-levels="{n}" '
        'style:num-format="1" style:num-suffix=")"/>'
        for n in (1, 2)
    )
    a, b, c, d, pause = (f"<text:p>{text}</text:p>" for text in "abcd-")
    body = listed(a + listed(b), marks='xml:id="first" text:style-name="L"') + pause
    body += listed(listed(c), d, marks=f'{link} text:style-name="L"')
    file = odt(body, f'<text:list-style style:name="L">{levels}</text:list-style>')
    assert "/".join(lines("odt", file)) == f"1) a/1.1) b/-/{expected}"


def test_rtf_of_older_programs():
    fonts = r"\deff0{\fonttbl{\f0\fcharset204 Times;}}"
    assert lines("rtf", rf"{{\rtf1{fonts}\pard\plain \'c4\'e0}}") == ["Да"]
    assert lines("rtf", r"{\rtf1{\*\do\dptxbx{\dptxbxtext Boxed\par}}{\*\unknown no}}") == ["Boxed"]
    assert lines("rtf", r"{\rtf1{\field{\*\fldinst HYPERLINK x}{\fldrslt \*\cs12 Link}}}") == ["Link"]


def test_rtf():
    row = r"\trowd\cellx100\cellx200\cellx300\intbl"
    file = (
        r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Times;}{\f1\fcharset134 SimSun;}}{\*\generator Word}"
        r"\outlinelevel0 Caf\'e9\par\pard{\listtext 2.\tab}\'80450, 10{\super 6} {\strike no}\u-10179?\u-8704?"
        r"{\f1\'ce\'f7\'c3\'c5\'81A}{\field{\*\fldinst HYPERLINK x}{\fldrslt  link}}\par"
        rf"{row}\b A\cell B\cell C\b0\cell\row\trowd\cellx200\cellx300\intbl x\cell y\cell\row}}"
    )
    assert lines("rtf", file) == ["# Café", "2. €450, 10^6 ~~no~~😀西门丄 link", "A: x; B: x; C: y"]
    assert lines("rtf", r"{\rtf1 Zoë 😀}") == ["Zoë 😀"]
    assert lines("rtf", r"{\rtf1\i m\super 2\nosupersub  in C:\\sub{\v unseen}{\deleted gone}{\pict\bin2 {{}}") == [
        "m^2 in C:\\sub"
    ]
    assert lines("rtf", r"{\rtf1\ansicpg65001 \'c3\'a9{\super 1}{\super 2}{\v a\par b{\b c}}}") == ["é^12"]
    assert lines("rtf", rf"{{\rtf1{row}\trhdr A\cell B\cell\row{row} c\cell d\cell\row}}") == ["A: c; B: d"]
    heading = r"{\rtf1{\stylesheet{\s1 Heading 2;}}{\listtext \u19968?\tab}\s1\ls1 Aims\par\pard Few.}"
    assert lines("rtf", heading) == ["## 一 Aims", "Few."]
    with pytest.raises(InputError, match="cut short"):
        blocks("rtf", file[:-1])


def test_mail_is_read_once_and_its_attachments_are_named():
    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["Date"] = "Zoë <z@example.org>", "Café keys", "Sat, 14 Mar 2026 09:30:00 +0100"
    mail.set_content("钥匙在门口。")
    mail.add_alternative("<p>钥匙在<b>门口</b>。", subtype="html", charset="gb2312", cte="base64")
    mail.add_attachment(b"\0", "image", "png", filename="map.png")
    assert lines("eml", mail.as_bytes()) == [
        "Café keys",
        "From: Zoë <z@example.org>",
        "Date: Sat, 14 Mar 2026 09:30:00 +0100",
        "钥匙在门口。",
        "Attached: map.png",
    ]
    assert unread("eml", mail.as_bytes()) == ["the attachment map.png"]


@pytest.mark.parametrize(
    ("charset", "end", "expected"), [(b"utf-8", b"\xd1", "\ufffd"), (b"us-ascii", b"", ""), (b"unheard-of", b"", "")]
)
def test_a_flaw_in_mail_spoils_no_other_words(charset, end, expected):
    text = "Ключи лежат под синей лейкой."
    assert lines("eml", b"Content-Type: text/plain; charset=%s\n\n%s" % (charset, text.encode() + end)) == [
        text + expected
    ]


def test_a_pdf_mends_broken_words_and_keeps_compounds():
    said = [
        "Ask for reim-",
        "bursement of a well-",
        "fitting coat from Zorb-",
        "lax, as Zorblax pays for pre-",
        "2020 kit.",
    ]
    page = b"".join(shown(line, y=700 - 14 * at) for at, line in enumerate(said))
    expected = "Ask for reimbursement of a well-fitting coat from Zorblax, as Zorblax pays for pre-2020 kit."
    assert "".join(lines("pdf", pdf(page))) == expected


def test_a_pdf_keeps_powers_and_struck_words():
    page = shown("Holds 10") + shown("6", 98, 705, 8) + shown("40 25 euros", y=686) + b"50 690 m 63 690 l S"
    assert lines("pdf", pdf(page)) == ["Holds 10^6", "~~40~~ 25 euros"]
    assert "^" not in "".join(lines("pdf", pdf(shown("Rules", size=30) + shown("Harbour Gazette", 200, 712, 9))))


@pytest.mark.parametrize("bookmarked", [False, True])
def test_a_pdfs_sections_go_on_over_its_pages(bookmarked):
    def bookmark(writer):
        for title, page in (("Winter", 0), ("Summer", 1)):
            writer.add_outline_item(title=title, page_number=page)

    size = 12 if bookmarked else 18
    first = shown("Winter", y=730, size=size) + shown("The lake is frozen over.") + shown("7", y=30)
    second = (
        shown("No boats run then.", y=760) + shown("Summer", y=730, size=size) + shown("All do.") + shown("8", y=30)
    )
    assert list(chunks(blocks("pdf", pdf(first, second, edit=bookmarked and bookmark)), estimate)) == [
        (1, "# Winter\n\nThe lake is frozen over."),
        (2, "# Winter\n\nNo boats run then."),
        (2, "# Summer\n\nAll do."),
    ]


def test_bookmarks_of_the_same_name_mark_a_heading_each():
    page = b"".join(shown(text, y=700 - 20 * at) for at, text in enumerate(["1 Fees", "Low", "2 Fees", "High"]))
    file = pdf(page, edit=lambda writer: [writer.add_outline_item(title="Fees", page_number=0) for _ in range(2)])
    assert passages("pdf", file) == ["# 1 Fees\n\nLow", "# 2 Fees\n\nHigh"]


def test_a_pdfs_boxes_that_do_not_line_up_are_no_table():
    page = b"".join(
        f"{x} {700 - 20 * y} {width} 20 re S\n".encode() + shown(f"Box{y}{x}", x + 2, 705 - 20 * y)
        for y, split in enumerate([80, 120, 160, 200])
        for x, width in ((50, split), (50 + split, 300 - split))
    )
    assert lines("pdf", pdf(page)) == ["Box050 Box0130", "Box150 Box1170", "Box250 Box2210", "Box350 Box3250"]


def test_a_pdfs_ruled_table_keeps_its_columns():
    rows = [["Farm", "Figs", "Nuts"], ["Hill", "", "9"], ["Mill", "4", ""]]
    page = b"".join(
        f"{50 + 80 * x} {700 - 20 * y} 80 20 re S\n".encode() + shown(text, 55 + 80 * x, 705 - 20 * y)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
    )
    assert lines("pdf", pdf(page)) == ["Farm: Hill; Nuts: 9", "Farm: Mill; Figs: 4"]


def test_a_pdfs_form_values_stand_by_their_labels():
    def fill_in(writer):
        fields = ArrayObject()
        for name, value, y in (("f1", "Odile", 696), ("plot", "C17", 600)):
            field = {
                "/Subtype": NameObject("/Widget"),
                "/FT": NameObject("/Tx"),
                "/Rect": RectangleObject([170, y, 370, y + 16]),
            }
            field |= {"/T": TextStringObject(name), "/V": TextStringObject(value)}
            added = writer.add_annotation(0, DictionaryObject({NameObject(key): v for key, v in field.items()}))
            fields.append(added.indirect_reference)
        writer.root_object[NameObject("/AcroForm")] = DictionaryObject({NameObject("/Fields"): fields})

    assert lines("pdf", pdf("Applicant:", edit=fill_in)) == ["Applicant:", "Applicant: Odile", "plot: C17"]


@pytest.mark.skipif(sys.platform != "linux", reason="caps as on Linux")
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    files = {
        "deep.docx": (docx("<w:p>" * 300 + "</w:p>" * 300), "nested too deeply"),
        "tags.docx": (docx("<w:p/>" * 5_000_001), "5,000,000 tags"),
        "deep.rtf": (b"{\\rtf1" + b"{" * 300, "nested too deeply"),
        "laughs.odt": (zipped({"content.xml": f'<!DOCTYPE d [<!ENTITY e0 "ha">{laughs}]><d a="&e9;"/>'}), "broken"),
        "spans.html": (b"<table><tr>" + b"<td colspan=1000 rowspan=0>x" * 50 + b"<tr>" * 1000, "20,000,000 cells"),
    }
    book = zipfile.ZipFile(io.BytesIO(saved(openpyxl.Workbook(), lambda book: book.active.append([1]))))
    far = {name: book.read(name).replace(b'<row r="1"', b'<row r="999999999"') for name in book.namelist()}
    files["far.xlsx"] = (zipped(far), "past row 1,048,576")
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    program = """import pathlib, resource, sys
from mempage.documents.readers import InputError, blocks_of, reader_for
resource.setrlimit(resource.RLIMIT_DATA, (600_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in map(pathlib.Path, sys.argv[1:]):
    try: blocks_of(reader_for(path, named=True), path.read_bytes())
    except InputError as error: print(error)"""
    command = [sys.executable, "-c", program, *(tmp_path / name for name in files)]
    out = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    for line, (_, cause) in zip(out.stdout.splitlines(), files.values(), strict=True):
        assert cause in line
