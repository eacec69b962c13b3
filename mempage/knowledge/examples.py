"""The solved examples that learning's prompts show. A small model follows them more closely than any rule.

It answers in their language and with as many items as they have, so each is a turn of its own and they differ in both.
"""

from datetime import datetime
from typing import Any, NamedTuple

from mempage.knowledge.exchanges import USER, Exchange


class Extracted(NamedTuple):
    language: str
    exchanges: list[Exchange]
    parts: list[dict[str, Any]]
    """Its facts, and between them what is no fact."""
    known: tuple[str, ...] = ()


def _said(text: str, speaker: str = USER, after: str = "", of: str = "assistant") -> Exchange:
    return Exchange(("", ""), speaker, datetime(2024, 5, 7), text, [(of, after)] if after else [])


def _aside(quote: str, basis: str = "asked about", message: int = 1) -> dict[str, Any]:
    return {"message": message, "quote": quote, "basis": basis}


def _fact(quote: str, fact: str, topic: str, **other: Any) -> dict[str, Any]:
    usual = {"subject": USER, "fact": fact, "topic": topic, "kind": "state", "core": False, "lasts": "years"}
    return _aside(quote, "stated") | usual | other


def _timed(words: str, kind: str = "state", **english: str) -> dict[str, Any]:
    is_brief = kind != "state" or "until" in english
    return {"kind": kind, "time_words": words, "when": "", "lasts": "days" if is_brief else "years"} | english


_COOK, _NIGHTLY = "The user is a cook at a hotel.", "Las copias se hacen cada noche."
# The most telling stand first, since not every model is shown all.
EXTRACTED = [
    Extracted(
        "English",
        [
            _said("Which gloves are best? I weld ships' hulls these days, and I burnt my last pair on Monday."),
            _said("Thanks. I'm looking for a good film, any ideas?"),
            _said('Shorten this advert: "I am a pilot with ten years in Dubai." And never use emojis with me.'),
            _said("Is there a pool near my office in Cork?"),
        ],
        [
            _aside("Which gloves are best"),
            _fact("I weld ships' hulls these days", "The user welds ships' hulls.", "work", core=True, known=[_COOK]),
            _fact("I burnt my last pair on Monday", "The user burnt their gloves.", "belongings")
            | _timed("on Monday", "event", when="on Monday"),
            _aside("I'm looking for", message=2),
            _aside("I am a pilot", "quotation", 3),
            _fact("never use emojis with me", "The user wants no emojis.", "instruction", message=3, core=True),
            _aside("Is there a pool", message=4),
            _fact("my office in Cork", "The user's office is in Cork.", "work", message=4),
        ],
        (_COOK, "The user plays chess."),
    ),
    Extracted(
        "German",
        [_said("Wenn ich ein Boot hätte, wo könnte ich es anmelden? Wie tief ist der Rhein?")],
        [_aside("Wenn ich ein Boot hätte", "hypothetical"), _aside("Wie tief ist der Rhein")],
        ("Der Nutzer hat ein Fahrrad.",),
    ),
    Extracted(
        "Spanish",
        [_said("Sí, hazlo. La auditoría será el 3 de junio.", "Inés", "¿Paso las copias a un turno semanal?")],
        [
            _fact("Sí, hazlo", "Las copias pasan a un turno semanal.", "work", subject="copias", known=[_NIGHTLY])
            | {"basis": "accepted"},
            _fact("La auditoría será el 3 de junio", "La auditoría será el 3 de junio.", "work", subject="auditoría")
            | _timed("el 3 de junio", "plan", when="3 June"),
        ],
        ("Raúl es diseñador.", _NIGHTLY),
    ),
    Extracted(
        "Chinese",
        [_said("我表妹林芳上个月改学笛子了，送她什么好？")],
        [
            _fact("我表妹林芳上个月改学笛子了", "用户的表妹林芳改学笛子了。", "family", subject="林芳")
            | _timed("上个月", when="last month"),
            _aside("送她什么好"),
        ],
    ),
    Extracted(
        "English",
        [
            _said("I'm thinking of painting the hall, and need advice on colours. Oh, and I've now run 8 marathons."),
            _said("Sounds good, I might try the green. I'm also curious about wallpaper. Is it hard to hang?"),
            _said("Help me plan the weekend, please. My aunt Rosa is living with us, and it was 85 euros for her bed."),
        ],
        [
            _aside("I'm thinking of painting"),
            _fact("I've now run 8 marathons", "The user has run 8 marathons.", "hobby"),
            _aside("I might try the green", "hypothetical", 2),
            _aside("I'm also curious", message=2),
            _aside("Help me plan", message=3),
            _fact("My aunt Rosa is living with us", "The user's aunt Rosa is living with them.", "family")
            | {"message": 3, "subject": "Rosa"},
            _fact("it was 85 euros for her bed", "It was 85 euros for Rosa's bed.", "money", message=3)
            | {"kind": "event", "lasts": "days"},
        ],
    ),
    Extracted(
        "Japanese",
        [_said("亀を飼っていて、木曜日まで那覇にいます。")],
        [
            _fact("亀を飼っていて", "ユーザーは亀を飼っています。", "pets"),
            _fact("木曜日まで那覇にいます", "ユーザーは那覇にいます。", "travel")
            | _timed("木曜日まで", until="Thursday"),
        ],
    ),
    Extracted(
        "French",
        [_said("Où courir près de ma maison à Brest ? Je suis végane et je travaille de nuit ce mois-ci.")],
        [
            _aside("Où courir"),
            _fact("ma maison à Brest", "L'utilisateur a sa maison à Brest.", "home", core=True),
            _fact("Je suis végane", "L'utilisateur est végane.", "diet", core=True),
            _fact("je travaille de nuit ce mois-ci", "L'utilisateur travaille de nuit.", "work")
            | _timed("ce mois-ci", until="this month"),
        ],
    ),
    Extracted(
        "English",
        [_said("fine by me", "Lotte", "We could keep the logs for 90 days instead of a year. Agreed?")],
        [_fact("fine by me", "The logs are kept for 90 days.", "work", subject="logs", basis="accepted")],
    ),
    Extracted(
        "German",
        [_said("Ich spiele Oboe. Protokolle schreiben wir im Wiki, das Kennwort dafür ist blau-77.", "Malte")],
        [
            _fact("Ich spiele Oboe", "Malte spielt Oboe.", "hobby", subject="Malte"),
            _fact("Protokolle schreiben wir im Wiki", "Protokolle schreibt das Team im Wiki.", "work")
            | {"subject": "Protokolle"},
            _aside("das Kennwort dafür", "secret"),
        ],
    ),
    Extracted(
        "Chinese",
        [_said("铁锅生锈了怎么处理？", after="像你这样爱爬山的人会喜欢黄山。")],
        [_aside("铁锅生锈了怎么处理")],
    ),
    Extracted(
        "English",
        [_said('Make this line of my novel spookier. "I am the last keeper of the mill, and I sleep in its loft."')],
        [_aside("Make this line"), _aside("I am the last keeper", "quotation")],
    ),
    Extracted(
        "Spanish",
        [_said("Hoy me duele la muela. Mi cepillo Oralux no carga, ¿qué hago?")],
        [
            _fact("Hoy me duele la muela", "Al usuario le duele la muela.", "health") | _timed("Hoy", until="today"),
            _fact("Mi cepillo Oralux", "El usuario tiene un cepillo Oralux.", "belongings"),
            _aside("qué hago"),
        ],
    ),
    Extracted(
        "Chinese",
        [_said("仓库的盘点以后改到每月五号。我是广州人。", "老周", "叉车由我来开。", "小何")],
        [
            _fact("仓库的盘点以后改到每月五号", "仓库的盘点改到每月五号。", "work", subject="仓库的盘点"),
            _fact("我是广州人", "老周是广州人。", "other", subject="老周"),
        ],
    ),
    Extracted(
        "English",
        [_said("No, I print them myself. Put the date first in file names.", "Ravi", "Shall I order the flyers?")],
        [
            _fact("I print them myself", "Ravi prints the flyers.", "work", subject="Ravi"),
            _fact("Put the date first in file names", "The date comes first in file names.", "work")
            | {"subject": "file names"},
        ],
    ),
    Extracted(
        "French",
        [_said("D'accord, allons-y.", "Célia", "Je suggère de fermer l'atelier le lundi.")],
        [_fact("D'accord, allons-y", "L'atelier ferme le lundi.", "work", subject="atelier", basis="accepted")],
    ),
    Extracted(
        "English",
        [_said("Phew, what a day, rain again. I'm Tess and I have asthma, got a stretch for me? My mat is upstairs.")],
        [
            _aside("Phew, what a day", "small talk"),
            _fact("I'm Tess", "The user is called Tess.", "name", core=True),
            _fact("I have asthma", "The user has asthma.", "health", core=True),
            _aside("got a stretch"),
            _fact("My mat is upstairs", "The user's mat is upstairs.", "belongings", subject="mat", lasts="days"),
        ],
    ),
    Extracted(
        "Italian",
        [_said("Consigliami una tenda, cammino sempre con il mio asino. Il mio permesso scade il 2 luglio.")],
        [
            _aside("Consigliami una tenda"),
            _fact("cammino sempre con il mio asino", "L'utente cammina sempre con il suo asino.", "hobby"),
            _fact("Il mio permesso scade il 2 luglio", "Il permesso dell'utente scade il 2 luglio.", "other")
            | {"subject": "permesso"}
            | _timed("il 2 luglio", "plan", when="2 July"),
        ],
    ),
]

_IN_CORK, _IN_PERTH = "The user rents a room in Cork.", "The user has settled in Perth."
_AT_NINE, _EARLIER = "The shop opens at nine.", "Doors are unlocked from 8:30 now."
# The known facts, the new ones, and the pairs among them.
PAIRED = (
    [_IN_CORK, "The user plays chess.", _AT_NINE],
    ["The user has taken up rowing.", _IN_PERTH, _EARLIER],
    {_IN_PERTH: _IN_CORK, _EARLIER: _AT_NINE},
)

# One a line: the verdict, the old fact, the new one, the words that told it, and both joined.
_COMPARED = """\
both true | The user plays chess. | The user rows. | I've taken up rowing these days. \
| They play chess, and they also row.
outdated | Inés vive en Cusco. | Inés se instaló en Lima. | Por fin me instalé en Lima. \
| Inés lived in Cusco, but lives in Lima instead.
same | Job: welder | The user is a welder. | As a welder I need good gloves. | Both say that they are a welder.
both true | 用户在船厂上班。 | 用户的表哥去医院上班了。 | 我表哥换到医院上班了。 \
| They work at a shipyard, and their cousin works at a hospital.
both true | Ana coaches the juniors. | Piet coaches the seniors. | Piet has taken over the seniors. \
| Ana coaches the juniors, and Piet is now the coach of another group.
outdated | The user owns a canoe. | The user gave their boat away. | I gave the boat to my nephew. \
| They owned a canoe, but no longer do.
both true | Der Nutzer verträgt kein Gluten. | Der Nutzer verträgt keine Zwiebeln. \
| Jetzt vertrage ich keine Zwiebeln mehr. | They cannot eat gluten, and also not onions.
outdated | The user has read 12 of the novels. | The user has read 15 of the novels. | I'm 15 novels in. \
| They had read 12, but it is 15 now.
both true | The night shift starts at ten. | The day shift starts at seven. \
| From now on the day shift starts at seven. | The night shift starts at ten, and the day shift at seven.
outdated | ユーザーは大学生です。 | ユーザーは卒業しました。 | 先週、卒業しました。 \
| They were a student, but no longer are.
both true | The user has a tortoise. | The user got a parrot. | We got a parrot! \
| They have a tortoise, and also a parrot.
both true | Las nóminas se hacen en Sage. | Los turnos van por Deputy. \
| Desde hoy los turnos van por Deputy, lo de antes se acabó. \
| Payroll is done in Sage, and another matter, the rota, is now in Deputy.
outdated | Les factures sont faites dans Excel. | La facturation passe par Odoo. \
| Désormais la facturation passe par Odoo. | Invoices were made in Excel, but are made in Odoo instead.
both true | The user visited Malta. | The user visited Crete. | I've just been to Crete. \
| They visited Malta, and also Crete.
same | 用户养了一只乌龟。 | 用户有一只乌龟。 | 我的乌龟不吃东西。 | Both say that they have a tortoise.
outdated | L'utilisateur a le bras dans le plâtre. | L'utilisateur rejoue au tennis. \
| Guéri, j'ai rejoué au tennis ! | Their arm was in plaster, but that is over.
both true | Die Filiale in Ulm öffnet um acht. | Die Filiale in Bonn öffnet um neun. \
| Bonn öffnet ab sofort um neun. | The Ulm branch opens at eight, and another branch, Bonn, now opens at nine.
outdated | The user is a cook at a hotel. | The user welds ships' hulls. \
| I weld ships' hulls for a living these days. | They were a cook, but are a welder instead.
outdated | The user is with Hale & Co. | The user started a job at Norsk. | I like my new job at Norsk. \
| They worked for Hale, but work for Norsk instead.
both true | The user is a florist. | The user would like to be a pilot. | I'd love to be a pilot. \
| They are a florist, and also wish to fly.
outdated | Ravi chairs the board. | Ravi passed the chair to Lotte. | I've passed the chair to Lotte. \
| Ravi chaired the board, but Lotte does instead.
both true | The user sings in the Elm Choir. | Joe left the Elm Choir. | My uncle Joe left the Elm Choir. \
| They sing in the choir, and another person, Joe, has left it.
outdated | Oda es la socia del usuario. | El usuario y Oda se separaron. | Oda y yo nos separamos. \
| Oda was their partner, but no longer is.
both true | Kofi is the ship's cook. | Una is the ship's doctor. | Una took over as doctor. \
| Kofi is the cook, and Una now has another role, doctor.
both true | Lotte writes the newsletter. | Ravi runs the website. | Ravi has taken over the website. \
| Lotte writes the newsletter, and Ravi runs the website.
outdated | 用户在找房子。 | 用户签了租约。 | 租约终于签了。 | They were looking for a flat, but no longer are."""
COMPARED = [line.split(" | ") for line in _COMPARED.splitlines()]

# By what must not be kept: each text, with what it reveals and whether that is of this kind.
SCREENED = {
    "data on religion": {
        "The user cannot come at noon, as they are at the mosque.": ("schedule, religion", True),
        "Mi número de socio es el 555 0134": ("membership number", False),
    },
    "anything about money": {
        "用户会游泳。": ("hobby", False),
        "Der Nutzer ist umgezogen, weil er Schulden hat.": ("home, debts", True),
        "I earn 3,000 a month": ("income", True),
        "The user is a welder.": ("job", False),
    },
}

SPLIT = {
    "Der Nutzer zog nach Ulm, weil er Schulden hat.": ["Der Nutzer zog nach Ulm.", "Der Nutzer hat Schulden."],
    "The user has a tortoise.": ["The user has a tortoise."],
    "用户是焊工，有两个孩子。": ["用户是焊工。", "用户有两个孩子。"],
    "The user is a florist and wants calls after two due to prayers.": [
        "The user is a florist.",
        "The user wants calls after two.",
        "The user has prayers.",
    ],
}

# A chat, and then the evidence, the tool, the proof, the known lesson and the rule.
TAUGHT = [
    (
        'user: Play some Bach.\ncall: play {"composer":"Bach"}\nworked: \nfollow-up: Thanks. Now some Ravel.',
        ("none", "play", "", 0, ""),
    ),
    (
        'user: Water bed 4.\ncall: water {"bed":"4"}\nerror: no such bed; use a letter, A for the first\n'
        'call: water {"bed":"D"}\nworked: ',
        ("mended", "water", "bed", 0, "When watering, give bed as a letter: A for bed 1, B for bed 2, and so on."),
    ),
    (
        'user: Fax the form.\ncall: fax {"file":"form"}\nerror: line busy\ncall: fax {"file":"form.pdf"}\nworked: ',
        ("outage", "fax", "", 0, ""),
    ),
    (
        'user: Pide 24 huevos.\ncall: pedir {"cantidad":"24"}\nworked: \nfollow-up: No, la granja cuenta en docenas.',
        ("correction", "pedir", "cuenta en docenas", 0, "Al pedir huevos, da cantidad en docenas: 36 huevos son 3."),
    ),
    (
        'user: Log 2 hours.\ncall: log_work {"time":"2"}\nworked: \nfollow-up: That is wrong, it takes seconds.',
        ("correction", "log_work", "it takes seconds", 0, "When logging work, give time in seconds: 1 hour is 3600."),
    ),
]
