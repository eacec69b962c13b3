"""The same list in each way that programs write one: "Paid" is ticked, and "Sent" is not."""

import io
import zipfile

import openpyxl
import pptx
import pytest
from lxml import etree
from openpyxl.styles import Font
from pypdf.generic import DictionaryObject, NameObject, RectangleObject, TextStringObject

from tests.documents.test_readers import OOXML, docx, lines, run
from tests.support.documents import odt, pdf, saved, shown, zipped

ITEMS = [(1, "Paid"), (0, "Sent")]
ODF = "urn:oasis:names:tc:opendocument:xmlns"


def each(form, *signs):
    """`signs` are the ticked one and the empty one."""
    return "".join(form.format(on=on, text=text, sign=signs[1 - on] if signs else "") for on, text in ITEMS)


def word_bullets(font, *signs):
    level = f'<w:numFmt w:val="bullet"/><w:lvlText w:val="{{sign}}"/><w:rPr><w:rFonts w:ascii="{font}"/></w:rPr>'
    shared = f'<w:abstractNum w:abstractNumId="{{on}}"><w:lvl w:ilvl="0">{level}</w:lvl></w:abstractNum>'
    numbering = each(shared, *signs) + each('<w:num w:numId="1{on}"><w:abstractNumId w:val="{on}"/></w:num>')
    item = f'<w:p><w:pPr><w:numPr><w:numId w:val="1{{on}}"/></w:numPr></w:pPr>{run("{text}")}</w:p>'
    return docx(each(item), numbering=numbering)


def word_controls():
    state = '<w:sdtPr><n:checkbox xmlns:n="urn:w14"><n:checked n:val="{on}"/></n:checkbox></w:sdtPr>'
    return docx(each(f"<w:p><w:sdt>{state}<w:sdtContent>{run('?')}</w:sdtContent></w:sdt>{run('{text}')}</w:p>"))


def odt_bullets():
    level = '<text:list-level-style-bullet text:level="1" text:bullet-char="{sign}"/>'
    item = '<text:list text:style-name="L{on}"><text:list-item><text:p>{text}</text:p></text:list-item></text:list>'
    return odt(each(item), each(f'<text:list-style style:name="L{{on}}">{level}</text:list-style>', *"☑☐"))


def odt_form():
    boxes = each('<f:checkbox f:id="c{on}" f:label="{text}" f:current-state="{sign}"/>', "checked", "unchecked")
    controls = each(f'<text:p><d:control xmlns:d="{ODF}:drawing:1.0" d:control="c{{on}}"/></text:p>')
    return odt(f'<office:forms xmlns:f="{ODF}:form:1.0"><f:form>{boxes}</f:form></office:forms>{controls}')


def slide(deck):
    frame = deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text_frame
    for on, text in ITEMS:
        (paragraph := frame.add_paragraph()).text = text
        for name, value in (("buFont", 'typeface="Wingdings"'), ("buChar", f'char="{"¨þ"[on]}"')):
            bullet = f'<{name} xmlns="{OOXML}/drawingml/2006/main" {value}/>'
            paragraph._p.get_or_add_pPr().append(etree.fromstring(bullet))


def sheet_of_symbols(book):
    for row, (on, text) in enumerate(ITEMS, 1):
        book.active.cell(row, 1, "£R"[on]).font = Font(name="Wingdings 2")
        book.active.cell(row, 2, text)


def sheet_with_controls():
    book = zipfile.ZipFile(io.BytesIO(saved(openpyxl.Workbook(), lambda b: [b.active.append([t]) for _, t in ITEMS])))
    shape = '<v:shape><x:ClientData ObjectType="Checkbox"><x:Anchor>{sign}</x:ClientData></v:shape>'
    shapes = each(shape, "0,2,0,0,1,0,1,2</x:Anchor><x:Checked>1</x:Checked>", "0,2,0,18,1,0,2,1</x:Anchor>")
    link = f'<Relationship Id="v" Type="{OOXML}/officeDocument/2006/relationships/vmlDrawing" Target="../v.vml"/>'
    links = f'<Relationships xmlns="{OOXML}/package/2006/relationships">{link}</Relationships>'
    parts = {"xl/v.vml": f"<xml>{shapes}</xml>", "xl/worksheets/_rels/sheet1.xml.rels": links}
    return zipped({name: book.read(name) for name in book.namelist()} | parts)


def pdf_form():
    def add_boxes(writer):
        for on, text in ITEMS:
            fields = {"Subtype": NameObject("/Widget"), "FT": NameObject("/Btn"), "T": TextStringObject(text[0])}
            fields |= {"AS": NameObject("/Yes" if on else "/Off")}
            fields |= {"Rect": RectangleObject([130 - 100 * on, 697, 144 - 100 * on, 711])}
            writer.add_annotation(0, DictionaryObject({NameObject(f"/{key}"): v for key, v in fields.items()}))

    return pdf(shown("Paid") + shown("Sent", x=150), edit=add_boxes)


RTF = r"{\rtf1{\fonttbl{\f0 Times;}{\f1\fcharset2 Wingdings;}}%s}"
RTF_FIELD = r"{{\field{{\*\fldinst FORMCHECKBOX {{\*\formfield{{\ffres25\ffdefres{on}}}}}}}{{\fldrslt}}}}{text}\par"
LISTS = {
    "bullets.docx": lambda: word_bullets("Calibri", *"☒☐"),
    "symbol bullets.docx": lambda: word_bullets("Wingdings", *"\uf0fe\uf0a8"),
    "controls.docx": word_controls,
    "symbols.docx": lambda: docx(
        each("<w:p>" + run("{sign}", '<w:rFonts w:ascii="Wingdings 2"/>') + run("{text}") + "</w:p>", *"R£")
    ),
    "bullets.odt": odt_bullets,
    "form.odt": odt_form,
    "bullets.pptx": lambda: saved(pptx.Presentation(), slide),
    "symbols.xlsx": lambda: saved(openpyxl.Workbook(), sheet_of_symbols),
    "controls.xlsx": sheet_with_controls,
    "form.pdf": pdf_form,
    "bullets.rtf": lambda: RTF % each(r"{{\listtext\f1\fs20 \'{sign}\tab}}\ls1 {text}\par", "fe", "a8"),
    "fields.rtf": lambda: RTF % each(RTF_FIELD),
    "aria.html": lambda: each('<ul><li role=checkbox aria-checked="{sign}"><p>{text}</ul>', "true", "false"),
    "classes.html": lambda: each('<ul><li><div class="checkbox checkbox-{sign}"></div> {text}</ul>', "on", "off"),
    "inputs.html": lambda: each('<li data-checked="true"><input type=checkbox {sign}>{text}', "checked", ""),
    "tasks.md": lambda: each("- [{sign}] {text}\n", "x", " "),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_checklist_keeps_its_ticks(name):
    *_, paid, sent = lines(name.rpartition(".")[2], LISTS[name]())
    said = [line.lstrip("- ").replace(" | ", "").replace("] ", "]") for line in (paid, sent)]
    assert said == ["[x]Paid", "[ ]Sent"]


def test_a_letter_that_is_a_bullet_is_no_box():
    assert lines("docx", word_bullets("Courier New", *"ox")) == ["- Paid", "- Sent"]
